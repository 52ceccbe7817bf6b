"""`--help` and `help()` are the only places that describe the options, so they must have all of them."""

import inspect
from importlib.metadata import version

import pytest

import robomme_data
from robomme_data.pipeline.conversion.options import ConversionOptions
from robomme_data.pipeline.embedding.options import EmbeddingOptions
from tests.running import run_command


def without_spaces(text):
    return "".join(text.split())


@pytest.mark.parametrize(
    ("command", "options"), [("convert", ConversionOptions), ("embed", EmbeddingOptions)]
)
def test_every_option_is_a_described_flag_and_keyword(command, options):
    function = getattr(robomme_data, command)
    printed = without_spaces(run_command(command, "--help").stdout)
    for name, option in options.declared.items():
        assert without_spaces(f"{option.flag} {option.metavar or ''} {option.help}") in printed
        assert without_spaces(f"{name}: {option.help}") in without_spaces(function.__doc__)
        assert inspect.signature(function).parameters[name].default == option.default


def test_the_version_is_that_of_the_installed_package():
    assert robomme_data.__version__ == version("robomme-data")
    assert run_command("--version").stdout == f"robomme-data {robomme_data.__version__}\n"


def test_the_list_of_commands_cuts_no_summary():
    commands = run_command("--help").stdout.partition("Commands:")[2]
    assert "..." not in commands
    assert without_spaces("convert Convert episodes into dataset folders. inspect") in without_spaces(
        commands
    )


def test_an_unknown_keyword_is_refused(tmp_path):
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour_order'"):
        robomme_data.convert(tmp_path, tmp_path / "out", colour_order="rgb")
