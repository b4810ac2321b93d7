package config

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"devgate/internal/text/spelling"
)

// guardKeys are the keys that allow more when they are left out. Any other key without a value has its default, but one of
// these was written to forbid something: its lines may be commented out, or a variable that made the file was not set.
var guardKeys = map[reflect.Type][]string{
	reflect.TypeFor[Config]():    {"authorized_keys", "revoked_keys"},
	reflect.TypeFor[Backend]():   {"runtime", "runtime_class"},
	reflect.TypeFor[Template]():  {"backend", "user", "network"},
	reflect.TypeFor[Network]():   {"mode"},
	reflect.TypeFor[Resources](): keysOf(reflect.TypeFor[Resources]()),
	reflect.TypeFor[Limits]():    keysOf(reflect.TypeFor[Limits]()),
	reflect.TypeFor[Agent]():     {"tools", "run_as", "approve"},
}

func checkGuard(section reflect.Type, key string, value *yaml.Node, at *place) {
	value = resolve(value)
	empty := isNull(value) || value.Kind == yaml.ScalarNode && value.Value == ""
	if !empty || !slices.Contains(guardKeys[section], key) {
		return
	}
	if key == "tools" {
		at.failf("it has no value; write [] for no tools, a list such as [read_file, grep], or all")
	}
	at.failf("it has no value, and so would restrict nothing; give it one, or remove the key")
}

// checkBuiltIn refuses a name that was likely meant for a built-in entry, which would else be used without these settings.
func checkBuiltIn(section *place, builtIn ...string) {
	for name, here := range section.keys {
		for _, meant := range builtIn {
			lower := strings.ToLower(name)
			// A number after the name is no slip.
			slip := lower == meant || meant == defaultName && spelling.OneSlipApart(lower, meant) && !strings.ContainsAny(name, "0123456789")
			if slip && section.keys[meant] == nil {
				here.failf("this is not %q, which would be used without these settings; write %[1]s, or a name that is less like it", meant)
			}
		}
	}
}

// homes gives the place of keys that people look for in another section.
var homes = map[string]string{
	"snapshot_ttl":     "limits.snapshot_ttl",
	"snapshot_exclude": "templates.NAME.snapshot_exclude",
	"idle_stop":        "templates.NAME.idle_stop",
	"delete_after":     "templates.NAME.delete_after",
}
