package config

import (
	"reflect"
	"slices"
	"strings"
)

// unsupported lists the keys, and the key=value pairs, that devgate reserves but cannot honour.
// They get their own message, so that nobody hunts for a typo.
var unsupported = map[reflect.Type]string{
	reflect.TypeFor[Config]():   "metrics_listen owners",
	reflect.TypeFor[Limits]():   "boxes running_boxes runs tokens_per_day",
	reflect.TypeFor[Backend]():  "type=kubernetes kubeconfig namespace storage_class",
	reflect.TypeFor[Template](): "warm",
	reflect.TypeFor[Network]():  "mode=proxy allow",
	reflect.TypeFor[Agent]():    "approve memory skills mcp_servers hooks subagents handoffs",
}

func isUnsupported(section reflect.Type, entry string) bool {
	return slices.Contains(strings.Fields(unsupported[section]), entry)
}
