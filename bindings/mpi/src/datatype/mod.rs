//! Datatypes by their handles.

mod layout;
mod predefined;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

pub use layout::{Block, Layout, Strip};

use crate::abi::*;
use crate::error::{Result, ensure};
use crate::handles::Table;

pub struct Datatype {
    pub layout: Rc<Layout>,
    pub is_committed: Cell<bool>,
    pub name: RefCell<Vec<u8>>,
}

pub struct Datatypes {
    /// By their handles, from `MPI_DATATYPE_NULL` on.
    predefined: [Option<Datatype>; 256],
    derived: Table<MPI_Datatype, Datatype>,
}

impl Datatypes {
    pub fn new() -> Self {
        let predefined = std::array::from_fn(|index| {
            let handle = MPI_Datatype(MPI_DATATYPE_NULL.0 + index);
            let (_, name) = MPI_Datatype::NAMES.iter().find(|(known, _)| *known == handle)?;
            let (layout, name) =
                (predefined::layout(handle)?.into(), name.as_bytes().to_vec().into());
            Some(Datatype { layout, is_committed: true.into(), name })
        });
        Self { predefined, derived: Table::default() }
    }

    #[inline(always)]
    pub fn predefined(&self, handle: MPI_Datatype) -> Option<&Datatype> {
        self.predefined.get(handle.0.wrapping_sub(MPI_DATATYPE_NULL.0))?.as_ref()
    }

    #[inline(always)]
    pub fn with<R>(&self, handle: MPI_Datatype, body: impl FnOnce(&Datatype) -> R) -> Result<R> {
        match self.predefined(handle) {
            Some(datatype) => Ok(body(datatype)),
            None => self.derived.get(handle).map(|datatype: Ref<_>| body(&datatype)),
        }
    }

    pub fn layout(&self, handle: MPI_Datatype) -> Result<Rc<Layout>> {
        self.with(handle, |datatype| datatype.layout.clone())
    }

    /// The layout of a datatype that is to be used in communication.
    #[inline(always)]
    pub fn committed(&self, handle: MPI_Datatype) -> Result<Rc<Layout>> {
        let (layout, is_committed) =
            self.with(handle, |found| (found.layout.clone(), found.is_committed.get()))?;
        ensure!(is_committed, MPI_ERR_TYPE, "the datatype has not been committed");
        Ok(layout)
    }

    pub fn insert(&self, layout: Rc<Layout>, is_committed: bool) -> MPI_Datatype {
        self.derived.insert(Datatype {
            layout,
            is_committed: is_committed.into(),
            name: RefCell::default(),
        })
    }

    pub fn free(&self, handle: MPI_Datatype) -> Result {
        self.derived.remove(handle).map(drop)
    }
}
