package agent

import "context"

func (a *role) memoryPart(context.Context) part { return part{} }
