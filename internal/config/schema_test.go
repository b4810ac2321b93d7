package config

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

const schemaFile = "../../config.schema.json"

var update = flag.Bool("update", false, "write config.schema.json anew")

func TestTheSchemaIsCurrent(t *testing.T) {
	want, err := json.MarshalIndent(makeSchema(), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if want = append(want, '\n'); *update {
		if err := os.WriteFile(schemaFile, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(schemaFile); !bytes.Equal(got, want) {
		t.Errorf("config.schema.json does not match the code (%v); run `make schema`", err)
	}
}

// shippedSchema returns a function that checks YAML against config.schema.json.
func shippedSchema(t *testing.T) func(text string) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
}

func TestTheSchemaTakesWhatTheGatewayTakes(t *testing.T) {
	validate := shippedSchema(t)
	texts := []string{
		"", "templates:\nlimits:\n", "keepalive: 1d12h", "keepalive: 1.5 Hours", "limits: {boxes: '1_000', snapshot_ttl: 0}",
		"templates: {a: {env: {N: 1.10, B: true}, idle_stop: Never, resources: {memory: 2gb, disk: 1073741824, cpus: '0.5'}}}",
		"templates: {a: &a {image: x}, b: {<<: *a, workspace: {f: {content: '', mode: 644}}}}",
		"agents: {a: {memory: yes, tools: [ls, task]}, b: {tools: all}}", "backends: {docker: {link: exec}, local: }",
		"models: {a: {extra_body: {top_k: [1]}, temperature: 0}}", "snapshots: {s3: }",
	}
	for _, name := range []string{
		"config.example.yaml", "deploy/systemd/config.yaml", "deploy/compose/config/config.yaml",
		"deploy/kubernetes/config.yaml", "internal/config/testdata/wide.yaml",
	} {
		text, err := os.ReadFile(filepath.Join("../..", name))
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
		if name == "config.example.yaml" {
			texts = append(texts, regexp.MustCompile(`(?m)^( *)#([a-z]|  )`).ReplaceAllString(string(text), "$1$2"))
		}
	}
	for _, text := range texts {
		mustLoad(t, text, Flags{}, nil)
		if err := validate(text); err != nil {
			t.Errorf("%.200q: %v", text, err)
		}
	}
}

func TestTheSchemaRefusesWhatTheGatewayRefuses(t *testing.T) {
	validate := shippedSchema(t)
	for _, text := range []string{
		"[listen]", "lisen: x", "listen: [a]", "keepalive: 30", "keepalive: '30'", "keepalive: 0", "keepalive: soon",
		"templates: [a]", "templates: {'a b': {}}", "templates: {a: {imgae: x}}", "templates: {a: {network: {mode: opne}}}",
		"templates: {a: {resources: {memory: lots}}}", "templates: {a: {resources: {cpus: -1}}}", "templates: {a: {idle_stop: 0}}",
		"templates: {a: {resources: {pids: 1.5}}}", "templates: {a: {setup: make}}", "templates: {a: {env: {A: [1]}}}",
		"templates: {a: {workspace: {f: {mode: '0644'}}}}", "templates: {a: {users: [{groups: [x]}]}}",
		"backends: {a: {type: lxc}}", "backends: {a: {type: local, host: 'tcp://h:1'}}", "grants: [{write: true}]",
		"agents: {a: {tools: none}}", "agents: {a: {tools: [cat]}}", "agents: {a: {memory: maybe}}", "agents: {a: {max_turns: 0}}",
		"agents: {a: {hooks: {before_run: [{args: [x]}]}}}", "agents: {a: {mcp_servers: {s: {args: [x]}}}}",
		"models: {a: {api_key: sk}}", "models: {a: {extra_body: {stream: false}}}", "limits: {boxes: many}",
		"secrets: {s: {host: example.com, value_env: V}}", "snapshots: {s3: {bucket: abc}}",
	} {
		if _, err := loadText(t, text, Flags{}, nil); err == nil {
			t.Errorf("the gateway takes %q", text)
		}
		if validate(text) == nil {
			t.Errorf("the schema takes %q", text)
		}
	}
}
