//go:build linux

package guest

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const localeDir = "/usr/lib/locale"

// utf8Locale also matches the bare "UTF-8" that macOS sends.
var utf8Locale = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(^|\.)utf-?8\b`) })

// lacksLocale tells whether env asks for UTF-8, and for a locale that dir lacks, as an SSH client's often does. With
// any one missing, glibc falls back to ASCII.
func lacksLocale(env []string, dir string) bool {
	all := lookUpEnv(env, "LC_ALL")
	if !utf8Locale().MatchString(cmp.Or(all, lookUpEnv(env, "LC_CTYPE"), lookUpEnv(env, "LANG"))) || lookUpEnv(env, "LOCPATH") != "" {
		return false
	}
	missing := slices.ContainsFunc(env, func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		counts := name == "LC_ALL" || all == "" && (name == "LANG" || strings.HasPrefix(name, "LC_"))
		return counts && value != "C.UTF-8" && utf8Locale().MatchString(value) && !hasLocale(dir, value)
	})
	// Without this one, the C library is another, which takes any name.
	return missing && hasLocale(dir, "C.UTF-8")
}

func hasLocale(dir, name string) bool {
	stored := utf8Locale().ReplaceAllString(name, "${1}utf8")
	for _, name := range []string{stored, name} {
		if _, err := os.Stat(dir + "/" + name + "/LC_CTYPE"); err == nil {
			return true
		}
	}
	archive, err := os.Open(dir + "/locale-archive")
	if err != nil {
		return false
	}
	defer archive.Close()
	// Its table of names comes before the locales.
	names, _ := io.ReadAll(io.LimitReader(archive, 128<<10))
	return bytes.Contains(names, []byte("\x00"+stored+"\x00"))
}
