package command

func runsChangeCommands() []spec { return nil }
