//! One text form per type, shared by `Display`, `FromStr` and serde.

/// Serialises a type as its `Display` text, or as its `as_str` if that is named, and
/// deserialises it through `FromStr`.
///
/// Write `serde_as_text!(Name)` or `serde_as_text!(Name, as_str)`. The type's `FromStr` must fail
/// with a [`Refusal`](crate::Refusal), and the calling crate must depend on `serde`.
#[macro_export]
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        $crate::serde_as_text!(deserialize $name);
    };
    ($name:ident, as_str) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        $crate::serde_as_text!(deserialize $name);
    };
    (deserialize $name:ident) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(|refusal: $crate::Refusal| serde::de::Error::custom(refusal.reason()))
            }
        }
    };
}

/// Gives a validated newtype over text its `as_str`, `Display`, `Debug` and serde forms.
macro_rules! text_newtype {
    ($name:ident) => {
        impl $name {
            /// The text, as it goes on the wire.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.0, f)
            }
        }

        $crate::serde_as_text!($name, as_str);
    };
}

/// Declares an enum whose variants each have one exact wire name, as [`Level`](crate::Level)'s do.
///
/// The enum gets `ALL`, `as_str`, `from_typed`, `FromStr`, `Display` and serde's traits. Refusals
/// call a value by the noun after `as`. The calling crate must depend on `serde`, and declare a
/// feature `schema`, under which the enum also implements `schemars::JsonSchema`.
///
/// ```
/// csb_envelope::wire_enum! {
///     /// Where a job runs.
///     pub enum Stage as "stage" {
///         /// On a copy.
///         DryRun = "dry_run",
///         /// For real.
///         Live = "live",
///     }
/// }
///
/// assert_eq!("dry_run".parse(), Ok(Stage::DryRun));
/// assert_eq!(Stage::from_typed(" LIVE "), Ok(Stage::Live));
/// ```
#[macro_export]
macro_rules! wire_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident as $noun:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+
        }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            /// Every value, in order.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The name on the wire.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            /// Reads the name as a person types it, in any case and with stray space.
            /// `parse` takes only the exact name, as signed text needs.
            pub fn from_typed(text: &str) -> Result<Self, $crate::Refusal> {
                $crate::typed::choice(text, $noun, &[$(($text, Self::$variant)),+])
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Refusal;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => {
                        let meant = Self::from_typed(text)?;
                        Err($crate::Refusal::malformed(
                            format!(
                                "{} is not a {} ({})",
                                $crate::Quoted::new(text),
                                $noun,
                                [$($text),+].join(", "),
                            ),
                            format!("Write it as \"{meant}\", spelt exactly so."),
                        ))
                    }
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        $crate::serde_as_text!($name, as_str);

        // This is the feature of the crate that declares the enum.
        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn schema_id() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "enum": [$($text),+]})
            }
        }
    };
}
