package config

import (
	"reflect"
	"slices"
	"strings"
)

// unsupported lists the keys, and the key=value pairs, that devgate reserves but cannot honour.
// They get their own message, so that nobody hunts for a typo.
var unsupported = map[reflect.Type]string{
	reflect.TypeFor[Backend](): "type=kubernetes kubeconfig namespace storage_class",
}

func isUnsupported(section reflect.Type, entry string) bool {
	return slices.Contains(strings.Fields(unsupported[section]), entry)
}

// homes gives the place of keys that people look for in another section.
var homes = map[string]string{
	"snapshot_ttl":     "limits.snapshot_ttl",
	"snapshot_exclude": "templates.NAME.snapshot_exclude",
	"idle_stop":        "templates.NAME.idle_stop",
	"delete_after":     "templates.NAME.delete_after",
}
