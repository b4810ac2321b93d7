package config

// MCPServer is a server whose tools an agent gets.
type MCPServer struct{}

func (a *Agent) checkServers(*place) {}
