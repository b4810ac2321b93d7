package config

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]Size{
		"2g": 2 << 30, "2GB": 2 << 30, "2GiB": 2 << 30, "2Gi": 2 << 30, "2 GB": 2 << 30, "512m": 512 << 20,
		"1.5G": 3 << 29, "1000": 1000, "0": 0, "0.0001k": 1, "010k": 10 << 10,
	} {
		if got, err := parseSize(text); got != want || err != nil {
			t.Errorf("%q gave %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "g", "-1g", "1,5g", "1.5", "2gg", "1g1m", "1e3", "8388608t"} {
		if got, err := parseSize(text); err == nil {
			t.Errorf("%q gave %d", text, got)
		}
	}
}

func TestDurationsAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "30m": 30 * time.Minute, "7d": 168 * time.Hour, "2w": 336 * time.Hour,
		"1d12h": 36 * time.Hour, "1.5h": 90 * time.Minute, "1h 30 min": 90 * time.Minute, "7 Days": 168 * time.Hour,
		"250ms": 250 * time.Millisecond, "0": 0,
	} {
		if got, err := parseDuration(text); time.Duration(got) != want || err != nil {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"30": `"30" has no unit; write 30m or 30s`, "1M": "minutes or months", "99999w": "too long",
		"": "not a duration", "-1s": "not a duration", "1h30": "not a duration", "1y": "not a duration",
	} {
		if _, err := parseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", text, err, want)
		}
	}
}

func TestPrintedQuantitiesReadBackExactly(t *testing.T) {
	if got := Size(1536<<20).String() + " " + Duration(9*24*time.Hour+time.Minute).String(); got != "1536MiB 9d1m" {
		t.Errorf("printed %q", got)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		n := random.Int64() >> random.IntN(64) << random.IntN(41) & math.MaxInt64
		var size Size
		if err := size.Set(Size(n).String()); err != nil || int64(size) != n {
			t.Fatalf("size %d came back as %d, %v", n, size, err)
		}
		var duration Duration
		if err := duration.Set(Duration(n).String()); err != nil || int64(duration) != n {
			t.Fatalf("duration %d came back as %d, %v", n, duration, err)
		}
	}
}
