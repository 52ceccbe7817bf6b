"""Parse a sampler from text, as the flag `--history` takes it. The text is never run as code."""

import ast
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from robomme_data.core.errors import UsageError, make_choice_error
from robomme_data.core.wording import format_excerpt
from robomme_data.history.sampler import Sampler
from robomme_data.history.sampler_json import list_built_in_classes
from robomme_data.history.samplers import FrameSamp

_CONSTRUCTORS: dict[str, Callable[..., Sampler]] = {
    **list_built_in_classes(),
    "FrameSamp.from_tokens": FrameSamp.from_tokens,
}
_ADVICE = "Write it as in Python, such as FrameSamp(32) or Recent(seconds=60, fps=2)"


def parse_sampler(text: str) -> Sampler:
    """Return the sampler that `text` describes, or raise `UsageError`.

    The text is a call such as `Anchored(Recent(seconds=60, fps=2))`, a bare name for a sampler with its
    default settings, or the result of `Sampler.to_json()`.
    """
    text = text.strip()
    if text.startswith("{"):
        return Sampler.from_json(text)
    try:
        return _build_sampler(ast.parse(text, mode="eval").body)
    except UsageError:
        raise
    except SyntaxError as error:
        cause = error.msg
    except (ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        cause = str(error).replace(".__init__", "")
    raise UsageError(f"{format_excerpt(text)} is not a sampler: {cause}. {_ADVICE}")


def _build_sampler(node: ast.expr) -> Sampler:
    call = node if isinstance(node, ast.Call) else ast.Call(func=node, args=[], keywords=[])
    name = ast.unparse(call.func)
    if name not in _CONSTRUCTORS:
        raise make_choice_error("sampler", name, _CONSTRUCTORS)
    settings = {str(keyword.arg): _evaluate_setting(keyword.value) for keyword in call.keywords}
    if len(settings) < len(call.keywords):
        raise ValueError("a setting is given twice")
    positional_settings = [_evaluate_setting(argument) for argument in call.args]
    return _CONSTRUCTORS[name](*positional_settings, **settings)


def _evaluate_setting(node: ast.expr) -> Any:
    match node:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):  # 32, "front" or -1
            return ast.literal_eval(node)
        case ast.BinOp(numerator, ast.Div(), denominator):  # 50/3
            return _divide_exactly(numerator, denominator)
        case ast.Call(ast.Name("Fraction"), [numerator, denominator], []):
            return _divide_exactly(numerator, denominator)
        case ast.List(items) | ast.Tuple(items):  # [0, 30]
            return [_evaluate_setting(item) for item in items]
        case ast.Dict():  # {"gripper.pos": 100}
            return _evaluate_dict(node)
        case ast.Name(name) if name not in _CONSTRUCTORS:
            return name  # This is the name of a camera or a gripper, whose quotes the shell has removed.
        case ast.Name() | ast.Call():
            return _build_sampler(node)
    raise ValueError(f"{ast.unparse(node)} is not a number, a name, a list or a sampler")


def _evaluate_dict(node: ast.Dict) -> dict[Any, Any]:
    entries = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            raise ValueError("** is not allowed")
        entries[_evaluate_setting(key)] = _evaluate_setting(value)
    return entries


def _divide_exactly(numerator: ast.expr, denominator: ast.expr) -> Fraction:
    # Going through text makes 0.1 the fraction 1/10, and not the nearest float.
    return Fraction(str(_evaluate_setting(numerator))) / Fraction(str(_evaluate_setting(denominator)))
