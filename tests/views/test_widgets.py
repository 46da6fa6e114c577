import subprocess
import sys

import pytest

import qakit as qa


def test_explore_names_the_fix_for_what_is_no_frame():
    with pytest.raises(qa.QakitError, match="polars DataFrame"):
        qa.explore([{"question": "?"}])


def test_importing_qakit_does_not_import_ipywidgets():
    code = "import sys, qakit; qakit.grade, qakit.summarize; assert 'ipywidgets' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
