"""Every option of a run, declared once.

The keywords and the docstring of `al.run`, the flags, and the record of a call in run.json are all derived from this.
Only the standard library is imported here, so that `--help` is quick.
"""

import inspect
import json
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeVar

from anchor_lens.errors import AnchorLensError

Function = TypeVar("Function", bound=Callable[..., Any])


class Default(str):
    """An argument's default, which a preset replaces. The same word from a caller stands."""


LOGISTIC = Default("logistic")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_DATA = "geography"
DEFAULT_LIMIT = 600


@dataclass(frozen=True)
class Option:
    """One keyword of `al.run`, and the flag that gives it."""

    name: str
    kind: Any
    """The type of the flag's value. A list makes the flag repeatable."""
    default: Any
    help: str
    _: KW_ONLY
    takes_objects: bool = False
    """Whether Python may give more than the flag can, such as a function or a table."""
    takes_paths: bool = False
    """Whether it can name a file, whose path a report must not show."""
    flag_name: str = ""
    metavar: str | None = None
    from_flag: Callable[[Any], Any] | None = None

    @property
    def flag(self) -> str:
        return self.flag_name or self.name.replace("_", "-")

    @property
    def annotation(self) -> Any:
        if self.takes_objects:
            return Any
        return self.kind | None if self.default is None else self.kind

    def is_default(self, value: object) -> bool:
        """Whether giving this value is the same as giving none."""
        if self.name == "refusal_prompt" and value is None:  # that turns its step off
            return False
        return value is None or (type(value) is type(self.default) and value == self.default)


def _column_pairs(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise AnchorLensError(f"A column is mapped like question=Frage, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _device_map(text: str) -> object:
    try:
        return json.loads(text) if text.startswith("{") else text
    except ValueError:
        raise AnchorLensError("A device map is a word such as auto, or a JSON object.") from None


GROUPS: dict[str, list[Option]] = {
    "Model": [
        Option(
            "models",
            list[str],
            DEFAULT_MODEL,
            "Hub names or folders, of models or of LoRA adapters.",
            takes_objects=True,
            takes_paths=True,
            flag_name="model",
        ),
        Option("revision", str, None, "The hub models' branch, tag or commit."),
        Option(
            "dtype", str, None, "`float32`, `bfloat16` or `float16`; by default float32 if it fits.", takes_objects=True
        ),
        Option("device", str, None, "A torch device; by default a GPU if there is one.", takes_objects=True),
        Option(
            "device_map",
            str,
            None,
            "How to split a large model over devices: `auto`, or a map from its parts to devices.",
            takes_objects=True,
            from_flag=_device_map,
        ),
        Option(
            "offload_folder",
            Path,
            None,
            "Where weights that the device map sends to disk are kept.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option("trust_remote_code", bool, False, "Run code that comes with a model."),
        Option(
            "alone",
            bool,
            False,
            "Read each example by itself, which is slow, so that no rounding depends on its batch.",
        ),
    ],
    "Questions": [
        Option(
            "data",
            list[str],
            None,
            "`geography`, `geography-lists`, `geography-passages`, `popqa`, `triviaqa`, `hotpotqa`, `nq`, a hub id, a "
            "file, or in Python whatever `al.load_questions` takes or returns; by default 600 questions on geography.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option(
            "limit",
            int,
            None,
            "The size of a seeded sample of each dataset. Raising it later reuses what is measured.",
            metavar="N",
        ),
        Option(
            "most_popular",
            float,
            None,
            "Keep this share of each dataset, with the best-known subjects.",
            metavar="SHARE",
        ),
        Option(
            "columns",
            list[str],
            None,
            "Which column of an unusual file holds a field, such as the question.",
            takes_objects=True,
            flag_name="column",
            metavar="FIELD=NAME",
            from_flag=_column_pairs,
        ),
        Option("split", str, None, "A hub dataset's split."),
        Option("data_config", str, None, "A hub dataset's configuration."),
        Option("data_revision", str, None, "A hub dataset's revision."),
        Option(
            "encoding", str, None, "The encoding of text files, such as `cp1250`, if it is not UTF-8.", metavar="NAME"
        ),
    ],
    "Answers": [
        Option(
            "preset",
            str,
            None,
            "`refusals` measures accuracy and the I-don't-know rate alone, with no probe. `sentences` is the published "
            "setting: the prompt `sentences` and the probe `unscaled`, unless you name others, and the experiment "
            "`restated_subject`. `lists` studies the items of the replies to `geography-lists`. `passages` runs "
            "`conflict` and `sources`, by default on 180 questions of `geography-passages`.",
            metavar="NAME",
        ),
        Option(
            "prompt",
            str,
            None,
            "`few-shot`, `chat`, `sentences`, `thinking`, `context`, `list`, a template with {question}, its file, or "
            "an `al.Prompt`. By default it is `context` for a question with a passage, and `few-shot` for the others.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option("chat", bool, False, "Send the prompt through the model's chat template."),
        Option(
            "max_new_tokens",
            int,
            None,
            "Where a reply is cut off, and its finished part graded; by default the prompt's own limit.",
            metavar="N",
        ),
        Option(
            "segments",
            str,
            None,
            "Analyse the parts of long replies: `items`, `sentences`, or a function from an answer to ranges of its "
            "text, as FILE.py:name.",
            takes_objects=True,
            takes_paths=True,
            metavar="KIND",
        ),
        Option(
            "question_extractor",
            str,
            "rule",
            "What finds a question's key words: `rule`, or a function as FILE.py:name.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option(
            "answer_extractor",
            str,
            "rule",
            "What finds an answer's key words: `rule`, `qa`, `qa:MODEL`, or a function as FILE.py:name.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option(
            "grader",
            str,
            None,
            "`lexical`, `exact`, `substring`, `judge:MODEL`, or a function as FILE.py:name. By default it is "
            "`lexical`, and 20 or more questions that are mostly not English are refused.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option(
            "refusal_prompt",
            str,
            "auto",
            'What asks each question again with leave to say "I don\'t know". `auto` pools eight built-in prompts, and '
            "`none` skips this. Or give a template with {question}, its file, or in Python a list of prompts to pool.",
            takes_objects=True,
            takes_paths=True,
        ),
    ],
    "Analysis": [
        Option("site", str, "mlp_out", "Where in a layer the probes read."),
        Option(
            "at",
            str,
            "exact_answer",
            "The span at whose last token the probes read.",
            takes_objects=True,
            metavar="SPAN",
        ),
        Option(
            "keys", str, "exact_question", "The span to which attention is cut.", takes_objects=True, metavar="SPAN"
        ),
        Option(
            "mode",
            str,
            "auto",
            "`zero` cuts after the softmax, and `mask` before it. `hide` also covers recurrent layers. `auto` is "
            "`mask` for a passage or an earlier answer, and `zero` for any other span.",
        ),
        Option(
            "layers",
            str,
            None,
            "The layers to probe, such as `0-7,12`, or `::4` for every fourth of each model; by default all.",
            takes_objects=True,
        ),
        Option("draws", int, 1, "How many random cuts each answer gets as its control.", metavar="N"),
        Option(
            "probe",
            str,
            LOGISTIC,
            "`logistic`, `unscaled`, `mass-mean`, or a classifier as FILE.py:name.",
            takes_objects=True,
            takes_paths=True,
            metavar="KIND",
        ),
        Option(
            "balance",
            bool,
            None,
            "Let right and wrong answers count equally in a probe's fit. By default they do for `logistic` and "
            "`mass-mean`.",
        ),
        Option("folds", int, 5, "Into how many parts the answers are split for cross-fitting.", metavar="N"),
        Option("probe_c", float, 0.01, "The inverse strength of the `logistic` probe's L2 penalty.", metavar="C"),
        Option("shuffles", int, 39, "How many times the probes are refitted to shuffled labels.", metavar="N"),
        Option("seed", int, 0, "Seeds the sample, the controls, the folds and the intervals.", metavar="N"),
    ],
    "Experiments": [
        Option(
            "experiments",
            list[str],
            (),
            "`all`, your own experiments or their FILE.py, or names with commas, such as `token_patching`, "
            "`answer_only`, `logit_lens`, `saliency`, `activation_patching`, `window_knockout`, `head_knockout`, "
            "`restated_subject` and `detection`. With segments there is also `token_detection`. `conflict` and "
            "`sources` are for questions with passages, and are no part of `all`. The pathway analysis always runs.",
            takes_objects=True,
            takes_paths=True,
        ),
        Option(
            "hooks",
            list[str],
            (),
            "Hooks to measure beside the knockout, or their files.",
            takes_objects=True,
            takes_paths=True,
            flag_name="hook",
            metavar="FILE[:NAME]",
        ),
        Option(
            "sweep_limit",
            int,
            None,
            "How many questions an experiment with a `limit` takes; by default its own, 150 for the built-in.",
            metavar="N",
        ),
        Option(
            "costly_detectors",
            str,
            (),
            "Rivals to add to `detection`: `all`, or some of `reweighting`, `p_true`, `agreement`, "
            "`semantic_entropy` and `eigenscore`.",
            takes_objects=True,
        ),
    ],
    "Work": [
        Option(
            "out",
            Path,
            None,
            "The run's folder; by default one under runs/ that depends on the settings.",
            takes_objects=True,
            takes_paths=True,
            metavar="DIR",
        ),
        Option("ray", str, None, "Run on Ray: `local`, or a cluster's address.", metavar="ADDRESS"),
        Option("gpus_per_worker", float, None, "For Ray's workers; by default 1 if there are any.", metavar="N"),
    ],
}


def declared() -> Mapping[str, Option]:
    return {option.name: option for options in GROUPS.values() for option in options}


def takes_every_option(function: Function) -> Function:
    """Show the options in the signature of a function that takes `**options`, and at `{options}` in its docstring."""
    signature = inspect.signature(function)
    by_position = [name for name in signature.parameters if name in declared()]
    parameters = []
    entries = []
    for name in dict.fromkeys([*by_position, *declared()]):
        option = declared()[name]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if name in by_position else inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=option.default, annotation=option.annotation))
        entries.append(textwrap.fill(f"{name}: {option.help}", 112, subsequent_indent="    "))
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    arguments = textwrap.indent("\n".join(entries), "    ").lstrip()
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{options}", arguments)
    return function
