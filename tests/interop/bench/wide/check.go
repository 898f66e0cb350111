package wide

// Scripts and operations fail by panicking, because they run on many goroutines and every failure ends the run.

import "fmt"

type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect fails unless an answer is right. what names the part of the answer that was checked.
func expect(right bool, what string) {
	if !right {
		check(fmt.Errorf("wrong answer: %s", what))
	}
}

// catch returns the failure of body, if any.
func catch(body func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	body()
	return nil
}
