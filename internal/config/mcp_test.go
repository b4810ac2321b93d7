package config

import (
	"os"
	"strings"
	"testing"
)

func TestAServerThatCannotWorkOrWouldLeakIsRefused(t *testing.T) {
	for server, want := range map[string]string{
		`s: {}`:                                                            "give either command",
		`s: {command: x, url: "http://h"}`:                                 "give either command",
		`a__b: {command: x}`:                                               "has no __",
		`s: {command: x, headers: {A: b}}`:                                 "for a server with a url",
		`s: {url: "http://h", args: [a]}`:                                  "for a server with a command",
		`s: {url: "http://me:hunter2@h"}`:                                  "no user name",
		`s: {url: "http://h", headers: {A: "b\nc"}}`:                       "one line",
		`s: {command: x, env: {"A=B": c}}`:                                 "a variable's name",
		`s: {command: x, env_from: {A: B}}`:                                "the box would see",
		`s: {url: "http://h", token_from: B}`:                              "the box would see",
		`s: {url: "http://h", headers_from: {A: B}}`:                       "the box would see",
		`s: {runs_in: gateway, url: "http://h", token_from: hunter2-x}`:    "not its value",
		`s: {runs_in: gateway, command: x, env_from: {A: OPENAI_API_KEY}}`: "a model's key",
	} {
		file := t.TempDir() + "/config.yaml"
		if err := os.WriteFile(file, []byte("agents: {default: {mcp_servers: {"+server+"}}}"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Load(Flags{Config: file}, func(name string) string { return map[string]string{"HOME": "/home/a", "OPENAI_API_KEY": "k"}[name] })
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v, want %q", server, err, want)
		}
	}
}
