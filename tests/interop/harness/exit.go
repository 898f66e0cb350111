package harness

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"testing"
)

// interruptedStatus is the exit status that a shell gives after Ctrl-C.
const interruptedStatus = 130

var pending struct {
	sync.Mutex
	actions []*func()
}

var watchSignals = sync.OnceFunc(func() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // As it is under nohup.
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		<-signals
		pending.Lock()
		for _, action := range slices.Backward(pending.actions) {
			(*action)()
		}
		os.Exit(interruptedStatus)
	}()
})

// AtExit is t.Cleanup for an action that must also run when the whole run is interrupted.
func AtExit(t testing.TB, action func()) {
	watchSignals()
	action = sync.OnceFunc(action)
	pending.Lock()
	defer pending.Unlock()
	pending.actions = append(pending.actions, &action)
	t.Cleanup(func() {
		action()
		pending.Lock()
		defer pending.Unlock()
		pending.actions = slices.DeleteFunc(pending.actions, func(a *func()) bool { return a == &action })
	})
}
