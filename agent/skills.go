package agent

import "context"

func (a *role) skillsPart(context.Context) part { return part{} }
