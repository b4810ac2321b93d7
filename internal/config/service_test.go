package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestEachMistakeInAServiceIsRefusedByName(t *testing.T) {
	var many []string
	for i := range MaxServices + 1 {
		many = append(many, fmt.Sprintf("s%d: {command: x}", i))
	}
	for services, want := range map[string]string{
		"db: {}":                                             "services.db: it does not say what to run",
		"db: {command: ' '}":                                 "it does not say what to run",
		"db: {command: x, image: y}":                         "keep one. To replace an image's own command, write args",
		"db: {command: x, data: /d}":                         "db.data: this belongs to an image",
		"db: {command: x, args: [y]}":                        "db.args: this belongs to an image",
		"db: {image: x, cwd: app}":                           "db.cwd: this belongs to a command",
		"db: {image: 'x y'}":                                 "db.image: \"x y\" holds a space",
		"db: {image: x, data: var/lib}":                      "write an absolute path",
		"db: {image: x, data: /a/..}":                        "write an absolute path",
		"db: {image: x, data: /proc/1}":                      "/proc is the container's own",
		"db: {command: x, port: 65536}":                      "db.port: 65536 is not a port",
		"db: {command: x, port: 0}":                          "db.port:",
		"db: {command: x, env: {'A B': c}}":                  "a variable's name has no = or space",
		"db: {command: x, ready_timeout: 3}":                 "has no unit",
		"a: {command: x, port: 80}, b: {image: y, port: 80}": "b.port: the service a has the port 80 too",
		"db: {comand: x}":                                    "db.comand: unknown key",
		"Db: {command: x}":                                   `"Db" is not a service's name`,
		"a.example.com: {command: x}":                        "is not a service's name",
		"localhost: {command: x}":                            "is the box's own name",
		strings.Join(many, ", "):                             "services: there are more than the limit of 16",

		"db: {command: " + strings.Repeat("x", maxServiceCommand+1) + "}": "db.command: it is longer than the limit of 16KiB",
	} {
		_, err := loadText(t, "templates: {default: {services: {"+services+"}}}", Flags{}, nil)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "\n") {
			t.Errorf("%.80s\ngot  %v\nwant %s", services, err, want)
		}
	}
}

func TestAManifestsServicesUseOnlyTheTemplatesImages(t *testing.T) {
	template := Template{Image: "own", Images: []string{"redis:*"}, Services: Services{"db": {Image: "postgres:17"}, "web": {Command: "a"}}}
	with := func(text string) (Template, error) {
		manifest, err := ReadManifest(strings.NewReader("services: {"+text+"}"), nil)
		if err != nil {
			t.Fatal(err)
		}
		return template.With(manifest)
	}
	got, err := with("cache: {image: 'redis:7'}, db: {image: 'postgres:17', data: /data/}, web: {command: b}")
	equal(t, err, nil)
	equal(t, got.Services, Services{"cache": {Image: "redis:7"}, "db": {Image: "postgres:17", Data: "/data"}, "web": {Command: "b"}})
	equal(t, template.Services["web"].Command, "a")
	_, err = with("db: {image: 'postgres:16'}")
	equal(t, fmt.Sprint(err), `manifest: services.db.image: "postgres:16" is not allowed; the template allows: redis:*`)
}
