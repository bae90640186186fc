//! The kernel that does many small copies in one launch. The driver compiles it from PTX.

use super::driver::call;
use super::{Device, Stream};
use crate::Result;
use cudarc::driver::sys::CUfunction;
use std::ffi::c_void;

/// One copy, as the kernel reads it. It moves 16, 4 or 1 bytes a step: the most that divides all
/// three fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Piece {
    pub to: usize,
    pub from: usize,
    pub size: usize,
}

const PTX: &str = concat!(include_str!("gather.ptx"), "\0");
const THREADS_PER_PIECE: u32 = 256;

fn kernel(device: &Device) -> Result<CUfunction> {
    if let Some(&function) = device.gather.get() {
        return Ok(function as CUfunction);
    }
    let (mut module, mut function) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: both texts end in a zero byte. The module is never unloaded.
    device.run(|| unsafe {
        call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
        call!(cuModuleGetFunction(
            &mut function,
            module,
            c"gather".as_ptr()
        ))
    })?;
    Ok(*device.gather.get_or_init(|| function as usize) as CUfunction)
}

/// Queues `count` copies, which run in no set order.
///
/// # Safety
/// `pieces` must point to that many [`Piece`]s. They, and all that they name, must be visible to
/// kernels until the launch has run.
pub unsafe fn launch_gather(pieces: usize, count: u32, stream: &Stream) -> Result<()> {
    let function = kernel(stream.device())?;
    let parameters = [(&raw const pieces).cast::<c_void>()];
    let (parameters, extra) = (parameters.as_ptr(), std::ptr::null());
    // SAFETY: the kernel takes one pointer, and the caller vouches for what is behind it.
    stream.enqueue(|stream| unsafe {
        call!(cuLaunchKernel(
            function,
            count,
            1,
            1,
            THREADS_PER_PIECE,
            1,
            1,
            0,
            stream,
            parameters,
            extra
        ))
    })
}
