package command

func memoryCommands() []spec { return nil }
