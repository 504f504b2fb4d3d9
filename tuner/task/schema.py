"""The JSON Schema of a `task.toml`, for editors. Fleet itself checks more than a schema can."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from tuner.core.backends import EVERY_GPU, backends, gpu_backends
from tuner.task.kernel_table import table_class
from tuner.task.spec import TaskSpec

_DESCRIPTIONS = {
    "TaskSpec": {
        "name": "The task's name in the field.",
        "reference": 'FILE.py:FUNCTION, or "baseline" to trust the output of the baseline.',
        "shapes": "The problem sizes. Each is tuned.",
        "args": "The kernel's arguments, in call order.",
        "knobs": "The choices to tune, which reach the source as macros.",
        "kernel": "A table for each backend.",
        "tolerance": "The most that an element's error over its scale may be. 0 is bit-exact.",
        "atol": "An error that any element of a float output may have, whatever its scale.",
        "constant": "The outputs that are not meant to depend on the inputs, or true for all.",
        "configs": "A list of configs. The knobs that they name take only these combinations.",
        "captured": "The folder with a program's call for each shape, in place of args.",
        "types": "Structs, each a list of members, or a table of members, packed and align.",
        "reduce": "FILE.py:FUNCTION. It turns the raw outputs into what the reference returns.",
        "check": "FILE.py:FUNCTION. It decides if the outputs are right, in place of a comparison.",
        "rules": "Expressions over knobs and shape variables that a config must meet.",
        "basin": "The knobs whose values name a basin.",
        "baseline": "The config to beat. A knob that it omits takes its first value.",
        "check_shapes": "Shapes on which a config must also be right.",
        "variables": "More shape variables: a default, or an expression of the others.",
        "flops": "The least arithmetic that any kernel must do, as an expression.",
        "bytes": "The least memory traffic that any kernel must have, as an expression.",
        "search": "Which configs the search may try.",
        "files": "More files, folders or globs to carry to the boxes.",
        "limits": "Seconds for one build, and for one launch.",
        "timing": "How launches are timed.",
        "objective": "The figure to tune for, if not the least time.",
        "benchmark": "A command that a winner must also not lose to the baseline.",
        "strategy": "One of `fleet strategies`.",
        "strategies": "The settings of each strategy.",
        "workload": "A CSV of shapes and their calls, or a table with that file and limits.",
    },
    "WorkloadSpec": {
        "file": "A CSV of shapes and their calls, which replaces the task's shapes.",
        "total": "Trials for each device over all shapes together.",
        "time_s": "Seconds for each device over all shapes together.",
    },
    "ArgSpec": {
        "name": "The name under which the reference receives it.",
        "type": "The type of each value: built in, a struct, or a shape variable that names one.",
        "role": "Outputs are checked. Scratch starts with arbitrary values, and is not.",
        "shape": "Makes it a row-major array. Each size is an expression of variables and knobs.",
        "value": "Makes it a scalar: a number, an expression, or a table of a struct's members.",
        "range": "The least and the greatest random input.",
        "tolerance": "For this output, in place of the task's.",
        "data": "In place of random inputs: FILE.npy, or FILE.py:FUNCTION.",
        "same_as": "Another array, whose memory this one shares.",
        "symbol": "A global of the source that it fills, in place of being passed.",
        "strides": "For each axis, the elements from one index to the next.",
    },
    "KnobSpec": {
        "when": "An expression: the knob is active only where it holds.",
        "wide": "The values that --wide opens.",
    },
}


class _Generator(GenerateJsonSchema):
    """TOML has no null, and a title only repeats the key."""

    def nullable_schema(self, schema: Any) -> Any:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Any:
        plain = isinstance(schema.get("default"), int | float | str) and schema["default"] != ""
        return super().default_schema(schema) if plain else self.generate_inner(schema["schema"])


def task_schema() -> dict[str, Any]:
    schema = TaskSpec.model_json_schema(schema_generator=_Generator)
    tables = schema["$defs"] | {"TaskSpec": schema}
    for table, descriptions in _DESCRIPTIONS.items():
        for key, description in descriptions.items():
            tables[table]["properties"][key]["description"] = description
    kernel = schema["properties"]["kernel"]
    kernel["properties"] = {}
    for name in backends():
        own = table_class(name).model_json_schema(schema_generator=_Generator)
        schema["$defs"] = own.pop("$defs") | schema["$defs"]
        own.pop("description", None)
        schema["$defs"][own["title"]] = own
        kernel["properties"][name] = {"$ref": f"#/$defs/{own['title']}"}
    del schema["$defs"]["KernelSpec"]
    kernel["properties"][EVERY_GPU] = {"anyOf": [kernel["properties"][n] for n in gpu_backends()]}
    kernel["additionalProperties"] = False
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A Fleet task"}
    # A task with only commands needs only these keys.
    needed = {"required": ["name", "kernel"]}
    needed_too = {"anyOf": [{"required": [key]} for key in ("knobs", "configs")]}
    return head | schema | head | needed | needed_too
