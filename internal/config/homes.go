package config

// homes gives the place of keys that people look for in another section.
var homes = map[string]string{
	"snapshot_ttl":     "limits.snapshot_ttl",
	"snapshot_exclude": "templates.NAME.snapshot_exclude",
	"idle_stop":        "templates.NAME.idle_stop",
	"delete_after":     "templates.NAME.delete_after",
}
