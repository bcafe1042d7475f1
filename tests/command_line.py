import sys
from unittest import mock

import pytest

from coordination.cli import main


def run(capsys, *arguments):
    """The exit status, standard output and standard error of `coordination`."""
    argv = ["coordination", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), pytest.raises(SystemExit) as ending:
        main()
    return ending.value.code or 0, *capsys.readouterr()
