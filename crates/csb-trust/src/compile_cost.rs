//! Refuses a module that would be costly to compile, before wasmi sees it.
//!
//! wasmi cannot interrupt or limit its compiler. Most of that work follows the module's size, but
//! some instructions of two bytes make it copy 32 values, or walk the whole operand stack. This
//! pass counts such work, and stops as soon as there is too much.

use wasmparser::{
    BinaryReaderError, BlockType, CompositeInnerType, ElementItems, FuncValidator, FunctionBody,
    Operator, Parser, Payload, ValidPayload, Validator, ValidatorResources, WasmFeatures,
    WasmModuleResources,
};

/// One unit is a value that wasmi copies or a target that it records, at up to about 50 bytes.
const MAX_UNITS: usize = 300_000;

/// wasmi only steps over locals and stacked operands, so this many make one unit.
const STEPS_PER_UNIT: usize = 32;

/// The most types, imports or exports, which wasmi's own limits leave open.
const MAX_ITEMS: u32 = 10_000;

/// The most blocks inside one another.
const MAX_DEPTH: u32 = 10_000;

/// wasmi's limit on a function's parameters, and on its results.
const MAX_WIDTH: usize = 32;

/// What wasmi accepts without its optional features.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::SIMD)
    .union(WasmFeatures::MULTI_MEMORY)
    .union(WasmFeatures::TAIL_CALL)
    .union(WasmFeatures::EXTENDED_CONST);

/// Why a module is not compiled.
pub(crate) enum Rejection {
    Invalid(BinaryReaderError),
    TooCostly(String),
}

impl From<BinaryReaderError> for Rejection {
    fn from(error: BinaryReaderError) -> Self {
        Self::Invalid(error)
    }
}

type Function = FuncValidator<ValidatorResources>;

pub(crate) fn check(module: &[u8]) -> Result<(), Rejection> {
    let (mut parser, mut validator) = (Parser::new(0), Validator::new_with_features(FEATURES));
    parser.set_features(FEATURES);
    let mut cost = Cost::default();
    for payload in parser.parse_all(module) {
        let payload = payload?;
        cost.add_section(&payload)?;
        if let ValidPayload::Func(function, body) = validator.payload(&payload)? {
            cost.add_function(function.into_validator(Default::default()), &body)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct Cost {
    units: usize,
    /// How many parameters and results each type has.
    types: Vec<(usize, usize)>,
}

impl Cost {
    fn add(&mut self, units: usize) -> Result<(), Rejection> {
        self.units = self.units.saturating_add(units);
        check_limit(
            self.units,
            MAX_UNITS,
            "table entries, branch targets and values in multi-value blocks and calls",
        )
    }

    fn add_section(&mut self, payload: &Payload<'_>) -> Result<(), Rejection> {
        match payload {
            Payload::ImportSection(items) => check_limit(items.count(), MAX_ITEMS, "imports")?,
            Payload::ExportSection(items) => check_limit(items.count(), MAX_ITEMS, "exports")?,
            Payload::TypeSection(groups) => {
                check_limit(groups.count(), MAX_ITEMS, "types")?;
                for group in groups.clone() {
                    for ty in group?.types() {
                        self.add_type(&ty.composite_type.inner)?;
                    }
                }
            }
            Payload::ElementSection(segments) => {
                for segment in segments.clone() {
                    self.add(match segment?.items {
                        ElementItems::Functions(items) => items.count(),
                        ElementItems::Expressions(_, items) => items.count(),
                    } as usize)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_type(&mut self, ty: &CompositeInnerType) -> Result<(), Rejection> {
        let (params, results) = match ty {
            CompositeInnerType::Func(ty) => (ty.params().len(), ty.results().len()),
            _ => (0, 0),
        };
        self.types.push((params, results));
        check_limit(
            params.max(results),
            MAX_WIDTH,
            "parameters or results in one type",
        )
    }

    fn add_function(
        &mut self,
        mut function: Function,
        body: &FunctionBody<'_>,
    ) -> Result<(), Rejection> {
        function.read_locals(&mut body.get_binary_reader())?;
        self.add(function.len_locals() as usize / STEPS_PER_UNIT)?;
        let mut operators = body.get_operators_reader()?;
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            self.add(self.units_of(&operator, &function))?;
            function.op(offset, &operator)?;
            check_limit(function.control_stack_height(), MAX_DEPTH, "nested blocks")?;
        }
        Ok(function.finish(operators.original_position())?)
    }

    fn units_of(&self, operator: &Operator<'_>, function: &Function) -> usize {
        let label = |depth: u32| self.of_label(function, depth);
        match operator {
            Operator::Block { blockty } | Operator::Loop { blockty } | Operator::If { blockty } => {
                self.of_block(*blockty) + function.operand_stack_height() as usize / STEPS_PER_UNIT
            }
            Operator::Else | Operator::End => label(0),
            Operator::Br { relative_depth } | Operator::BrIf { relative_depth } => {
                label(*relative_depth)
            }
            Operator::Return => label(function.control_stack_height().saturating_sub(1)),
            Operator::BrTable { targets } => {
                let targets_and_default = targets.targets().flatten().chain([targets.default()]);
                targets_and_default.map(|depth| label(depth).max(1)).sum()
            }
            Operator::Call { function_index } | Operator::ReturnCall { function_index } => {
                let ty = function.resources().type_index_of_function(*function_index);
                ty.map_or(0, |ty| self.of_results(ty))
            }
            Operator::CallIndirect { type_index, .. }
            | Operator::ReturnCallIndirect { type_index, .. } => self.of_results(*type_index),
            _ => 0,
        }
    }

    /// A branch to a block, or the block's end.
    fn of_label(&self, function: &Function, depth: u32) -> usize {
        let is_body = depth.saturating_add(1) == function.control_stack_height();
        match function
            .get_control_frame(depth as usize)
            .map(|frame| frame.block_type)
        {
            Some(BlockType::FuncType(ty)) if is_body => self.of_results(ty),
            Some(ty) => self.of_block(ty),
            None => 0,
        }
    }

    fn of_block(&self, block: BlockType) -> usize {
        match block {
            BlockType::FuncType(ty) => {
                let (params, results) = self.arity(ty);
                params + results
            }
            BlockType::Empty | BlockType::Type(_) => 0,
        }
    }

    /// A single result costs no more than any instruction. Nor do parameters: each was pushed by
    /// an instruction, or counted as a result.
    fn of_results(&self, ty: u32) -> usize {
        match self.arity(ty) {
            (_, 0 | 1) => 0,
            (_, results) => results,
        }
    }

    fn arity(&self, ty: u32) -> (usize, usize) {
        self.types.get(ty as usize).copied().unwrap_or_default()
    }
}

fn check_limit<N: Ord + std::fmt::Display>(
    count: N,
    limit: N,
    what: &str,
) -> Result<(), Rejection> {
    match count <= limit {
        true => Ok(()),
        false => Err(Rejection::TooCostly(format!("more than {limit} {what}"))),
    }
}
