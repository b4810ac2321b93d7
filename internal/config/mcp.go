package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// MCPServer is a server whose tools an agent gets: a Command that speaks on stdin and stdout, or a URL.
type MCPServer struct {
	Command string            `yaml:"command"`
	Args    []string          `yaml:"args"`
	Env     map[string]string `yaml:"env"`

	URL     string            `yaml:"url"`
	Headers map[string]string `yaml:"headers"`

	// RunsIn is where the command runs, or from where the URL is dialled. Empty is the box.
	RunsIn string `yaml:"runs_in" oneof:"box gateway"`
	// Timeout bounds the start and each call. It is 0 for the default.
	Timeout Duration `yaml:"timeout" is:"positive"`

	// EnvFrom, HeadersFrom and TokenFrom name variables of the gateway. The last holds a bearer token.
	EnvFrom     map[string]string `yaml:"env_from"`
	HeadersFrom map[string]string `yaml:"headers_from"`
	TokenFrom   string            `yaml:"token_from"`
	// Credentials holds the values of those variables, by their names.
	Credentials map[string]string `yaml:"-" json:"-"`
	// Problem says why the server cannot be used.
	Problem string `yaml:"-"`
}

var (
	serverName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$`)
	headerName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
)

// BesideGateway tells whether the server is kept outside the box.
func (s MCPServer) BesideGateway() bool { return s.RunsIn == "gateway" }

func (a *Agent) checkServers(at *place) {
	for name := range a.MCPServers {
		if !serverName.MatchString(name) || strings.Contains(name, "__") {
			at.key(name).failf("a server's name is 1 to 32 letters, digits, - or _, starts with a letter or digit, and has no __")
		}
	}
}

// Messages about a server repeat no value: any of them may be a credential.
func (s *MCPServer) check(at *place) {
	refuse := func(why string, keys ...string) {
		for _, key := range keys {
			if here, ok := at.keys[key]; ok {
				here.failf("%s", why)
			}
		}
	}
	switch {
	case (s.Command == "") == (s.URL == ""):
		at.failf("give either command, for a server on stdin and stdout, or url, for one over HTTP")
	case s.Command != "":
		refuse("this key is for a server with a url; remove it", "headers", "headers_from", "token_from")
	default:
		refuse("this key is for a server with a command; remove it", "args", "env", "env_from")
		if u := webURL(s.URL); u == nil || u.User != nil {
			at.key("url").failf("write an http or https URL with no user name, such as http://localhost:8000/mcp")
		}
	}
	if !s.BesideGateway() {
		refuse("the box would see this credential; add runs_in: gateway", "env_from", "headers_from", "token_from")
	}
	for key, values := range map[string]map[string]string{"env": s.Env, "env_from": s.EnvFrom} {
		for name := range values {
			if !variableName.MatchString(name) {
				at.key(key).key(name).failf("a variable's name is letters, digits and _, and starts with no digit")
			}
		}
	}
	for key, values := range map[string]map[string]string{"headers": s.Headers, "headers_from": s.HeadersFrom} {
		for name, value := range values {
			if !headerName.MatchString(name) || strings.ContainsFunc(value, unicode.IsControl) {
				at.key(key).key(name).failf("a header has a name such as X-Api-Key, and a value of one line")
			}
		}
	}
}

// sources gives the names of the gateway's variables that the server takes, by the place where each is named.
func (s *MCPServer) sources(at *place) map[*place]string {
	sources := map[*place]string{}
	for key, values := range map[string]map[string]string{"env_from": s.EnvFrom, "headers_from": s.HeadersFrom} {
		for name, variable := range values {
			sources[at.key(key).key(name)] = variable
		}
	}
	if s.TokenFrom != "" {
		sources[at.key("token_from")] = s.TokenFrom
	}
	return sources
}

// fillServers reads the servers' credentials. One that is missing costs only its server.
func (c *Config) fillServers(getenv func(string) string, file *place) {
	var modelKeys []string
	for _, model := range c.Models {
		modelKeys = append(modelKeys, model.APIKeyEnv)
	}
	for agentName, agent := range c.Agents {
		for name, server := range agent.MCPServers {
			server.Credentials = map[string]string{}
			for at, variable := range server.sources(file.key("agents").key(agentName).key("mcp_servers").key(name)) {
				switch {
				case !variableName.MatchString(variable) || looksLikeKey(variable):
					at.failf("write the name of the gateway's variable, such as GITHUB_TOKEN: not its value, and no $")
				case slices.Contains(modelKeys, variable):
					at.failf("%s holds a model's key, which no server gets; use a variable of its own", variable)
				default:
					server.Credentials[variable] = getenv(variable)
				}
			}
			for _, variable := range slices.Sorted(maps.Keys(server.Credentials)) {
				if server.Credentials[variable] == "" {
					server.Problem = cmp.Or(server.Problem, "set "+variable+" in the gateway's environment and restart the gateway")
				}
			}
			agent.MCPServers[name] = server
		}
	}
}
