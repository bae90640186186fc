//! Thread-locals. As in `std`, and unlike loom's, one's destructor may use the others.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

struct Local {
    key: usize,
    needs_drop: bool,
    value: Option<Rc<dyn Any>>,
}

loom::thread_local!(static LOCALS: RefCell<Vec<Local>> = RefCell::default());

/// Holds the function that makes a thread's first value.
pub struct LocalKey<T>(pub fn() -> T);

#[derive(Debug)]
pub struct Destroyed;

impl<T: 'static> LocalKey<T> {
    pub fn try_with<R>(&'static self, body: impl FnOnce(&T) -> R) -> Result<R, Destroyed> {
        let key = (&raw const *self).addr();
        let value = LOCALS.with(|locals| {
            let known = locals.borrow().iter().position(|local| local.key == key);
            let index = known.unwrap_or_else(|| {
                let local = Local {
                    key,
                    needs_drop: std::mem::needs_drop::<T>(),
                    value: Some(Rc::new(self.0())),
                };
                locals.borrow_mut().push(local);
                locals.borrow().len() - 1
            });
            locals.borrow()[index].value.clone()
        });
        Ok(body(value.ok_or(Destroyed)?.downcast_ref().unwrap()))
    }

    pub fn with<R>(&'static self, body: impl FnOnce(&T) -> R) -> R {
        self.try_with(body).unwrap()
    }
}

impl<T: Copy + 'static> LocalKey<Cell<T>> {
    pub fn get(&'static self) -> T {
        self.with(Cell::get)
    }

    pub fn set(&'static self, value: T) {
        self.replace(value);
    }

    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

/// Runs the calling thread's destructors, newest first.
pub(crate) fn end_thread() {
    let next = |locals: &RefCell<Vec<Local>>| {
        let mut locals = locals.borrow_mut();
        let mut owning = locals.iter_mut().rev().filter(|local| local.needs_drop);
        owning.find_map(|local| local.value.take())
    };
    while LOCALS.with(next).is_some() {}
}
