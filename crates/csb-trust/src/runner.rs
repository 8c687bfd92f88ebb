use std::fmt;
use std::time::Duration;

use csb_envelope::{Quoted, Refusal, Timestamp};
use wasmi::{
    Caller, CompilationMode, Config, EnforcedLimits, Engine, Error, Extern, Linker, Memory, Module,
    Store, TrapCode, TypedResumableCall,
};

use crate::compile_cost::{self, Rejection};
use crate::memory_budget::MemoryBudget;
use crate::{Cause, Guard};

/// Work between two looks at the clock. A unit of fuel is about one instruction.
const SLICE_FUEL: u64 = 100_000;
/// wasmi cannot pause a start function to look at the clock, so it gets this much and no more.
const START_FUEL: u64 = 1_000_000;
/// The longest that a module computes before its authority is looked at again.
const WATCH_PERIOD: Duration = Duration::from_millis(100);
/// The most bytes in one request to the host, and in the output.
const MAX_DATA_BYTES: usize = 4 << 20;

/// A WebAssembly task, which runs under a [`Guard`] with its memory and deadline enforced.
///
/// The module exports `memory` and a function `run(input_len: i32)`. It can import only these,
/// from `"csb"`, with every parameter an `i32`:
///
/// | Import | Does |
/// |---|---|
/// | `read(ptr, cap) -> i32` | Copies up to `cap` bytes of the input, or of the last call's reply, to `ptr`. Returns how many. |
/// | `call(op, op_len, resource, resource_len, data, data_len) -> i32` | Asks the guard, then the host. Returns the reply's length, or -1 if the host failed. A refusal ends the task. |
/// | `output(ptr, len)` | Sets the task's result. |
///
/// ```
/// use csb_envelope::{SandboxLevel, Timestamp};
/// use csb_trust::{Cause, Guard, SandboxPolicy, WasmTask};
///
/// let hog = wat::parse_str(r#"(module (memory (export "memory") 1)
///     (func (export "run") (param i32) (drop (memory.grow (i32.const 2000)))))"#)?;
/// let clock = || Timestamp::from(std::time::SystemTime::now());
/// let mut guard = Guard::new(&SandboxPolicy::default(), SandboxLevel::Isolated, clock());
///
/// assert!(WasmTask::new(&hog).run(&mut guard, clock, |_call| None).is_err());
/// assert_eq!(guard.trail().stopped(), Some(Cause::MemoryLimit));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct WasmTask<'a> {
    module: &'a [u8],
    input: &'a [u8],
}

impl<'a> WasmTask<'a> {
    /// The largest module. A smaller one is refused too, if it is shaped to be costly to compile.
    pub const MAX_MODULE_BYTES: usize = 1 << 20;

    /// A task that runs `module`, in the binary format.
    pub fn new(module: &'a [u8]) -> Self {
        Self { module, input: &[] }
    }

    /// Sets what the module's first `read` gets.
    #[must_use]
    pub fn with_input(mut self, input: &'a [u8]) -> Self {
        self.input = input;
        self
    }

    /// Runs the task on this thread and returns its output.
    ///
    /// `host` gets each call that `guard` allows, and returns the reply, or `None` if it failed.
    /// Nothing interrupts `host`, so it should keep to [`HostCall::time_left`]. Every other
    /// ending is a `sandbox_restriction`, which stops the guard and is in its trail.
    pub fn run(
        self,
        guard: &mut Guard,
        clock: impl FnMut() -> Timestamp,
        host: impl FnMut(HostCall<'_>) -> Option<Vec<u8>>,
    ) -> Result<Vec<u8>, Refusal> {
        self.run_watched(guard, clock, || None, host)
    }

    /// Like [`run`](Self::run), and cancels the task once `lapse` gives a reason. It is asked at
    /// the start, before each call, every 100 ms, and before the output is handed over.
    ///
    /// Recheck the instruction in `lapse`, so that a revocation or a withdrawal stops the module.
    pub fn run_watched(
        self,
        guard: &mut Guard,
        mut clock: impl FnMut() -> Timestamp,
        mut lapse: impl FnMut() -> Option<String>,
        mut host: impl FnMut(HostCall<'_>) -> Option<Vec<u8>>,
    ) -> Result<Vec<u8>, Refusal> {
        let started = clock();
        if let Some(reason) = lapse() {
            return Err(guard.stop(Cause::Cancelled, reason, started));
        }
        guard.time_left(started)?;
        let engine = engine();
        let module = self
            .compile(&engine)
            .map_err(|reason| guard.stop(Cause::BadModule, reason, clock()))?;
        let state = State {
            budget: MemoryBudget::new(guard.policy().max_memory_bytes()),
            guard,
            clock: &mut clock,
            lapse: &mut lapse,
            watched_at: started,
            host: &mut host,
            readable: self.input.into(),
            output: Vec::new(),
        };
        let mut store = Store::new(&engine, state);
        store.limiter(|state| &mut state.budget);
        let ending = execute(&mut store, &module);
        store.into_data().conclude(ending)
    }

    fn compile(self, engine: &Engine) -> Result<Module, String> {
        if self.module.len() > Self::MAX_MODULE_BYTES {
            return Err(format!(
                "the module is larger than {} bytes",
                Self::MAX_MODULE_BYTES
            ));
        }
        let invalid = |error: &dyn fmt::Display| {
            let text = error.to_string();
            format!("the module does not compile: {}", Quoted::new(&text))
        };
        compile_cost::check(self.module).map_err(|rejection| match rejection {
            Rejection::Invalid(error) => invalid(&error),
            Rejection::TooCostly(excess) => {
                format!("the module is too costly to compile: it has {excess}")
            }
        })?;
        Module::new(engine, self.module).map_err(|error| invalid(&error))
    }
}

impl fmt::Debug for WasmTask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WasmTask")
            .field("module_bytes", &self.module.len())
            .field("input_bytes", &self.input.len())
            .finish()
    }
}

/// An operation that a module asked for and the guard allowed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HostCall<'a> {
    /// What to do.
    pub operation: &'a str,
    /// What to do it to.
    pub resource: &'a str,
    /// The module's argument, which the guard has not looked at.
    pub data: &'a [u8],
    /// The time until the task's deadline.
    pub time_left: Duration,
    /// What the task has asked for so far, this call included.
    pub trail: &'a crate::Trail,
}

/// An engine keeps compiled code until it is dropped, so each task has its own. Compiling cannot
/// be interrupted, so wasmi's strict limits refuse modules shaped to make it slow.
fn engine() -> Engine {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        .compilation_mode(CompilationMode::Eager)
        .ignore_custom_sections(true)
        .enforced_limits(EnforcedLimits::strict());
    Engine::new(&config)
}

fn execute(store: &mut Store<State<'_>>, module: &Module) -> Result<(), Error> {
    let mut linker = Linker::new(store.engine());
    linker
        .func_wrap("csb", "read", read)?
        .func_wrap("csb", "call", call)?
        .func_wrap("csb", "output", output)?;
    store.data_mut().check_time()?;
    store.set_fuel(START_FUEL)?;
    let instance = linker.instantiate_and_start(&mut *store, module)?;
    let run = instance
        .get_typed_func::<u32, ()>(&*store, "run")
        .map_err(|_| {
            let reason = "the module exports no function `run(i32)`".into();
            store.data_mut().halt(Cause::BadModule, reason)
        })?;
    store.data_mut().check_time()?;
    store.set_fuel(SLICE_FUEL)?;
    let input_len = u32::try_from(store.data().readable.len()).unwrap_or(u32::MAX);
    let mut progress = run.call_resumable(&mut *store, input_len)?;
    loop {
        store.data_mut().check_time()?;
        progress = match progress {
            TypedResumableCall::Finished(()) => return store.data_mut().check_authority(),
            TypedResumableCall::HostTrap(trap) => {
                return Err(Error::new(trap.host_error().to_string()));
            }
            TypedResumableCall::OutOfFuel(paused) => {
                store.set_fuel(paused.required_fuel().saturating_add(SLICE_FUEL))?;
                paused.resume(&mut *store)?
            }
        };
    }
}

/// The host's side of a running module.
struct State<'a> {
    guard: &'a mut Guard,
    clock: &'a mut dyn FnMut() -> Timestamp,
    lapse: &'a mut dyn FnMut() -> Option<String>,
    watched_at: Timestamp,
    host: &'a mut dyn FnMut(HostCall<'_>) -> Option<Vec<u8>>,
    budget: MemoryBudget,
    readable: Vec<u8>,
    output: Vec<u8>,
}

impl State<'_> {
    /// Every import starts with this, because the host's work burns no fuel.
    fn check_time(&mut self) -> Result<Duration, Error> {
        let now = (self.clock)();
        let left = self.guard.time_left(now);
        let left = left.map_err(|refusal| Error::new(refusal.reason()))?;
        if now < self.watched_at || now.since(self.watched_at) >= WATCH_PERIOD {
            self.watched_at = now;
            self.check_authority()?;
        }
        Ok(left)
    }

    fn check_authority(&mut self) -> Result<(), Error> {
        (self.lapse)().map_or(Ok(()), |reason| Err(self.halt(Cause::Cancelled, reason)))
    }

    fn halt(&mut self, cause: Cause, reason: String) -> Error {
        Error::new(self.guard.stop(cause, reason, (self.clock)()).reason())
    }

    /// If an import has already stopped the guard, its cause stands.
    fn conclude(self, ending: Result<(), Error>) -> Result<Vec<u8>, Refusal> {
        let Err(error) = ending else {
            return Ok(self.output);
        };
        let text = error.to_string();
        let detail = Quoted::new(&text);
        let (cause, reason) = match error.as_trap_code() {
            _ if self.budget.is_exceeded() => (
                Cause::MemoryLimit,
                format!(
                    "the module asked for more than {} MB of memory",
                    self.guard.policy().max_memory_bytes() >> 20
                ),
            ),
            Some(TrapCode::StackOverflow) => (
                Cause::MemoryLimit,
                "the module's calls nest too deeply".into(),
            ),
            Some(TrapCode::OutOfFuel) => (
                Cause::TimeLimit,
                "the module's start function ran too long; long work belongs in `run`".into(),
            ),
            Some(_) => (Cause::Trap, format!("the module trapped: {detail}")),
            None => (
                Cause::BadModule,
                format!("the module cannot be run: {detail}"),
            ),
        };
        Err(self.guard.stop(cause, reason, (self.clock)()))
    }
}

fn read(mut caller: Caller<'_, State<'_>>, ptr: u32, cap: u32) -> Result<u32, Error> {
    let (bytes, state) = memory(&mut caller)?.data_and_store_mut(&mut caller);
    state.check_time()?;
    let len = cap.min(u32::try_from(state.readable.len()).unwrap_or(u32::MAX));
    match (
        bytes.get_mut(span(ptr, len)),
        state.readable.get(span(0, len)),
    ) {
        (Some(target), Some(source)) => target.copy_from_slice(source),
        _ => return Err(state.halt(Cause::Trap, OUT_OF_BOUNDS.into())),
    }
    Ok(len)
}

fn call(
    mut caller: Caller<'_, State<'_>>,
    operation: u32,
    operation_len: u32,
    resource: u32,
    resource_len: u32,
    data: u32,
    data_len: u32,
) -> Result<i32, Error> {
    let (bytes, state) = memory(&mut caller)?.data_and_store_mut(&mut caller);
    let operation = name(bytes, operation, operation_len, state)?;
    let resource = name(bytes, resource, resource_len, state)?;
    let data = argument(bytes, data, data_len, state)?;
    let now = (state.clock)();
    let decision = match (state.lapse)() {
        Some(reason) => Err(state.guard.cancel_call(operation, resource, &reason, now)),
        None => state.guard.decide(operation, resource, now, true),
    };
    state.watched_at = now;
    decision.map_err(|refusal| Error::new(refusal.reason()))?;
    let time_left = state.check_time()?;
    let reply = (state.host)(HostCall {
        operation,
        resource,
        data,
        time_left,
        trail: state.guard.trail(),
    });
    let len = reply
        .as_ref()
        .and_then(|reply| i32::try_from(reply.len()).ok());
    state.readable = reply.unwrap_or_default();
    state.check_time()?;
    Ok(len.unwrap_or(-1))
}

fn output(mut caller: Caller<'_, State<'_>>, ptr: u32, len: u32) -> Result<(), Error> {
    let (bytes, state) = memory(&mut caller)?.data_and_store_mut(&mut caller);
    state.check_time()?;
    state.output = argument(bytes, ptr, len, state)?.into();
    Ok(())
}

const OUT_OF_BOUNDS: &str = "the module passed the host bytes outside its memory";

fn memory(caller: &mut Caller<'_, State<'_>>) -> Result<Memory, Error> {
    caller
        .get_export("memory")
        .and_then(Extern::into_memory)
        .ok_or_else(|| {
            caller
                .data_mut()
                .halt(Cause::BadModule, "the module exports no `memory`".into())
        })
}

fn span(ptr: u32, len: u32) -> std::ops::Range<usize> {
    ptr as usize..(ptr as usize).saturating_add(len as usize)
}

fn argument<'m>(
    bytes: &'m [u8],
    ptr: u32,
    len: u32,
    state: &mut State<'_>,
) -> Result<&'m [u8], Error> {
    if len as usize > MAX_DATA_BYTES {
        let reason = format!("the module passed the host more than {MAX_DATA_BYTES} bytes at once");
        return Err(state.halt(Cause::MemoryLimit, reason));
    }
    bytes
        .get(span(ptr, len))
        .ok_or_else(|| state.halt(Cause::Trap, OUT_OF_BOUNDS.into()))
}

fn name<'m>(bytes: &'m [u8], ptr: u32, len: u32, state: &mut State<'_>) -> Result<&'m str, Error> {
    str::from_utf8(argument(bytes, ptr, len, state)?).map_err(|_| {
        state.halt(
            Cause::BadName,
            "the module passed a name that is not UTF-8".into(),
        )
    })
}
