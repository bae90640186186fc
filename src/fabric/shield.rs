//! Runs a library's constructors where they cannot replace a signal handler.
//!
//! Putting a handler back after the load leaves a window, in which another thread's null check
//! kills the JVM. A seccomp filter closes it. The filter binds only the thread that is made for it.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data};
use std::mem::offset_of;

/// Signals from here on are the C library's and the application's, and none is the JVM's.
const FIRST_REAL_TIME_SIGNAL: u32 = 32;

/// Where the system allows no filter, `body` runs without one.
pub fn without_new_handlers<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            if !refuse_sigaction() {
                let cause = std::io::Error::last_os_error();
                tracing::debug!("libfabric loads without a seccomp filter: {cause}");
            }
            body()
        });
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Makes `sigaction` fail on this thread, unless it only reads.
fn refuse_sigaction() -> bool {
    let step = |code: u32, k: u32, jt, jf| libc::sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let arguments = offset_of!(seccomp_data, args);
    // A jump counts the steps that it skips. The new action's address is loaded in two halves.
    let mut steps = [
        load(offset_of!(seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, libc::SYS_rt_sigaction as u32, 0, 6),
        load(arguments),
        step(BPF_JMP | BPF_JGE, FIRST_REAL_TIME_SIGNAL, 4, 0),
        load(arguments + 8),
        step(BPF_JMP | BPF_JEQ, 0, 0, 3),
        load(arguments + 12),
        step(BPF_JMP | BPF_JEQ, 0, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: both settings are this thread's alone, and the kernel copies the program.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) == 0
    }
}
