package agent

func (a *role) hostFilesPart() part { return part{} }
