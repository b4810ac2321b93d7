package command

func secretCommands() []spec { return nil }
