package agent

import "context"

func (a *role) mcpPart(context.Context) part { return part{} }
