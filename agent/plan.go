package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"devgate/agent/model"
)

const planSchema = `{"type":"object","properties":{"plan":{"type":"array","items":{"type":"object","properties":{` +
	`"step":{"type":"string"},"status":{"type":"string","enum":["pending","in_progress","completed"]}},` +
	`"required":["step","status"]}}},"required":["plan"]}`

func planPart() part {
	return part{prompt: "# Planning", tools: []tool{{
		Tool: model.Tool{
			Name: "update_plan", Description: "Shows the user your plan. Give the whole of it each time.", Parameters: json.RawMessage(planSchema),
		},
		advice:  "- For a task of many steps, keep a short plan with update_plan. A small task needs none.",
		prepare: preparePlan,
	}}}
}

func preparePlan(call model.ToolCall) (action, error) {
	const maxSteps, maxStep = 100, 1000
	var a struct {
		Plan json.RawMessage `json:"plan"`
	}
	if err := decodeArguments(call.Arguments, []string{"plan"}, &a); err != nil {
		return action{}, err
	}
	var plan []PlanStep
	if json.Unmarshal(a.Plan, &plan) != nil {
		return action{}, errors.New(`plan must be a list such as [{"step": "Run the tests", "status": "pending"}]`)
	}
	if len(plan) > maxSteps {
		return action{}, fmt.Errorf("a plan has at most %d steps; join some", maxSteps)
	}
	for i, step := range plan {
		if strings.TrimSpace(step.Step) == "" || !slices.Contains([]string{"pending", "in_progress", "completed"}, step.Status) {
			return action{}, fmt.Errorf("item %d needs a step, and a status of pending, in_progress or completed", i+1)
		}
		plan[i].Step = clip(step.Step, maxStep)
	}
	return action{kind: KindThink, title: "Update the plan", lane: "plan", do: func(context.Context) (result, error) {
		return result{output: "Plan updated", plan: plan}, nil
	}}, nil
}
