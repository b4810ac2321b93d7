//go:build linux

package guest

import (
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forkWithDefaultSignals starts a process with no signal blocked or ignored, whatever started the gateway.
func forkWithDefaultSignals(path string, argv []string, attributes *syscall.ProcAttr) (int, error) {
	resetLibcSignals()
	// A child gets the mask of the thread that forks it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil); err != nil {
		return 0, err
	}
	return syscall.ForkExec(path, argv, attributes)
}

// resetLibcSignals stops ignoring the two signals that Go leaves to a C library. The guest catches all others, and
// exec resets what is caught.
var resetLibcSignals = sync.OnceFunc(func() {
	const maskBytes = 8
	var byDefault [4]uint64 // a sigaction of zeros is SIG_DFL
	for _, sig := range []uintptr{32, 34} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&byDefault)), 0, maskBytes, 0, 0) //nolint:gosec // x/sys has no sigaction
	}
})
