package command

func usageCommands() []spec { return nil }
