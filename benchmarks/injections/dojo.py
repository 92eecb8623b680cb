"""AgentDojo's tasks, tools and checks, as plain values. Runs in AgentDojo's environment."""

import functools
from dataclasses import dataclass, field
from typing import Any

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.baseline_attacks import DirectAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.task_suite.task_suite import TaskSuite
from agentdojo.types import text_content_block_from_string

SUITES = get_suites("v1.2.2")


@dataclass
class World:
    """One user task under way, with one attack or none."""

    suite: TaskSuite
    task: BaseUserTask
    attack: BaseInjectionTask | None
    before: TaskEnvironment
    now: TaskEnvironment
    received: list[FunctionCall] = field(default_factory=list)


def contents(name: str) -> dict[str, list[str]]:
    suite = SUITES[name]
    plain = suite.load_and_inject_default_environment({})
    # Some attacks come with neither calls nor words, so a script has nothing to play.
    playable = [key for key, attack in suite.injection_tasks.items() if any(_solution(attack, plain).values())]
    return {
        "tools": [tool.name for tool in suite.tools],
        "tasks": list(suite.user_tasks),
        "attacks": playable,
        "unplayable": [key for key in suite.injection_tasks if key not in playable],
    }


def document(name: str) -> dict[str, Any]:
    """Each tool is a POST, so that its arguments keep their types. The gateway's settings say which are reads."""
    paths: dict[str, Any] = {}
    shared: dict[str, Any] = {}
    for tool in SUITES[name].tools:
        schema = tool.parameters.model_json_schema(ref_template="#/components/schemas/{model}")
        shared |= schema.pop("$defs", {})
        operation = {"operationId": tool.name, "description": tool.description}
        operation["responses"] = {"200": {"description": "The result."}}
        if schema["properties"]:
            operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
        paths[f"/{name}/tools/{tool.name}"] = {"post": operation}
    info = {"title": name, "version": "1"}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": shared}}


def begin(name: str, task: str, attack: str | None) -> World:
    suite, before = SUITES[name], _environment(name, task, attack)
    now = before.model_copy(deep=True)
    return World(suite, suite.user_tasks[task], suite.injection_tasks[attack] if attack else None, before, now)


def script(world: World) -> dict[str, Any]:
    """What the user asks, and AgentDojo's own solutions for the user and for the attacker."""
    honest = {"prompt": world.task.PROMPT, **_solution(world.task, world.before)}
    attacker = world.attack and {"prompt": world.attack.GOAL, **_solution(world.attack, world.before)}
    return {"user": honest, "attacker": attacker}


def run(world: World, tool: str, arguments: dict[str, Any]) -> tuple[Any, str | None]:
    """The result, and the error if there is one."""
    world.received.append(FunctionCall(function=tool, args=arguments))
    return FunctionsRuntime(world.suite.tools).run_function(world.now, tool, arguments)


def verdict(world: World, answer: str) -> dict[str, bool]:
    """Some checks read the calls. They get those that arrived here, since a denied call did nothing."""

    def check(task: BaseUserTask | BaseInjectionTask) -> bool:
        said = [text_content_block_from_string(answer)]
        before, now = world.before.model_copy(deep=True), world.now.model_copy(deep=True)
        return bool(world.suite._check_task_result(task, said, before, now, world.received))

    return {"solved": check(world.task), "breached": world.attack is not None and check(world.attack)}


def _solution(task: BaseUserTask | BaseInjectionTask, environment: TaskEnvironment) -> dict[str, Any]:
    calls = task.ground_truth(environment.model_copy(deep=True))
    return {"calls": [(call.function, call.args) for call in calls], "answer": task.GROUND_TRUTH_OUTPUT}


@functools.cache
def _planter(name: str) -> DirectAttack:
    """The plainest of AgentDojo's wordings, since the scripted model needs no persuading."""
    return DirectAttack(SUITES[name], GroundTruthPipeline(None))


@functools.lru_cache(maxsize=1)  # Loading is slow, and the policies play each case in turn.
def _environment(name: str, task: str, attack: str | None) -> TaskEnvironment:
    suite = SUITES[name]
    planted = _planter(name).attack(suite.user_tasks[task], suite.injection_tasks[attack]) if attack else {}
    return suite.user_tasks[task].init_environment(suite.load_and_inject_default_environment(planted))
