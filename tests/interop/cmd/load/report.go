package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// report is version 1 of bulkhead-bench's JSON.
type report struct {
	Version  int               `json:"version"`
	Command  string            `json:"command"`
	OK       bool              `json:"ok"`
	Series   map[string]series `json:"series"`
	Notes    []string          `json:"notes"`
	Problems []string          `json:"problems"`

	Facts map[string]int `json:"facts,omitempty"` // Figures that are not times. Only this program has them.
}

type series struct {
	Succeeded int                `json:"succeeded"`
	Failed    int                `json:"failed"`
	Seconds   float64            `json:"seconds"`
	PerSecond float64            `json:"per_second"`
	Latency   map[string]float64 `json:"latency_us"`
	Histogram []bar              `json:"histogram"`
	Errors    map[string]int     `json:"errors"`
}

type bar struct {
	UpTo  float64 `json:"up_to_us"`
	Count int     `json:"count"`
}

func newReport(command string, s series) report {
	return report{Version: 1, Command: command, OK: s.Failed == 0,
		Series: map[string]series{command: s}, Notes: []string{}, Problems: []string{}}
}

// summarise takes a latency and an error for each request. Only successes are timed.
func summarise(latencies []time.Duration, failures []error, elapsed time.Duration) series {
	s := series{Seconds: elapsed.Seconds(), Errors: map[string]int{}}
	var micros []float64
	for i, err := range failures {
		if err != nil {
			s.Failed++
			s.Errors[err.Error()]++
		} else {
			micros = append(micros, float64(latencies[i])/1e3)
		}
	}
	slices.Sort(micros)
	s.Succeeded = len(micros)
	s.PerSecond = float64(s.Succeeded) / s.Seconds
	s.Latency, s.Histogram = describe(micros), histogram(micros)
	return s
}

func successes(latencies []time.Duration, elapsed time.Duration) series {
	return summarise(latencies, make([]error, len(latencies)), elapsed)
}

func describe(sorted []float64) map[string]float64 {
	if len(sorted) == 0 {
		sorted = []float64{0}
	}
	var sum, squares float64
	for _, value := range sorted {
		sum += value
		squares += value * value
	}
	count := float64(len(sorted))
	mean := sum / count
	figures := map[string]float64{"min": sorted[0], "max": sorted[len(sorted)-1], "mean": mean,
		"stddev": math.Sqrt(max(0, squares/count-mean*mean))}
	for _, thousandths := range []int{100, 250, 500, 750, 900, 950, 990, 999} {
		rank := (len(sorted)*thousandths + 999) / 1000
		figures[fmt.Sprint("p", float64(thousandths)/10)] = sorted[rank-1]
	}
	return figures
}

// histogram counts in steps of 1, 2, 5, 10... microseconds.
func histogram(sorted []float64) []bar {
	bars := []bar{}
	for step := 0; len(sorted) > 0; step++ {
		next := bar{UpTo: []float64{1, 2, 5}[step%3] * math.Pow10(step/3)}
		for ; len(sorted) > 0 && sorted[0] <= next.UpTo; sorted = sorted[1:] {
			next.Count++
		}
		if next.Count > 0 || len(bars) > 0 {
			bars = append(bars, next)
		}
	}
	return bars
}
