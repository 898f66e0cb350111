package harness

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// Try runs body as if it were a test of its own, so that what it starts is gone when Try returns.
// A failure comes back as an error, with the logs, instead of failing t. Any goroutine may call it.
func Try(t testing.TB, body func(t testing.TB)) error {
	a := &attempt{TB: t}
	a.run(func() { body(a) })
	for len(a.cleanups) > 0 {
		last := a.cleanups[len(a.cleanups)-1]
		a.cleanups = a.cleanups[:len(a.cleanups)-1]
		a.run(last)
	}
	if a.failed {
		return errors.New(strings.Join(a.log, "\n"))
	}
	return nil
}

// Standalone is Try for a program that is not a test.
func Standalone(body func(t testing.TB)) error { return Try(noTest{}, body) }

// noTest has the methods of testing.TB that the harness uses and attempt does not override. The others panic.
type noTest struct{ testing.TB }

func (noTest) Helper()                  {}
func (noTest) Context() context.Context { return context.Background() }

// attempt overrides the methods of testing.TB that the harness uses.
type attempt struct {
	testing.TB
	cleanups []func()
	log      []string
	failed   bool
}

func (a *attempt) run(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (a *attempt) Cleanup(f func())  { a.cleanups = append(a.cleanups, f) }
func (a *attempt) Failed() bool      { return a.failed }
func (a *attempt) Fatal(args ...any) { a.Fatalf("%s", fmt.Sprint(args...)) }

func (a *attempt) Logf(format string, args ...any) {
	a.log = append(a.log, fmt.Sprintf(format, args...))
}

func (a *attempt) Errorf(format string, args ...any) {
	a.Logf(format, args...)
	a.failed = true
}

func (a *attempt) Fatalf(format string, args ...any) {
	a.Errorf(format, args...)
	runtime.Goexit()
}
