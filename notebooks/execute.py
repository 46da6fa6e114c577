"""Execute the notebooks in place, and keep only the outputs that read well on GitHub.

python notebooks/execute.py         # all of them
python notebooks/execute.py 2 5     # by number, name or path
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
NOTEBOOKS = sorted(HERE.glob("[0-9]*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"
PROGRESS_BAR = re.compile(
    r"""
    ^.*
    (?: \[[\d:]+<[\d:?]+                 # tqdm's own:  50%|##  | 1/2 [00:03<00:03, 3s/it]
      | \d+/\d+\ done\b.*\[[\d:]+\]      # qakit's:     run ##   1/2 done, cached 0, failed 0 [00:03]
    )
    .*\n?
    """,
    re.M | re.X,
)
# Python prints a warning between its file's path and the line that caused it.
WARNING = re.compile(r"^\S.*?:\d+: (\w*Warning: .*\n)(?:  .*\n)?", re.M)


def execute(notebook, folder):
    """Run every cell in a new kernel that works in `folder`, and tidy the outputs. An error in a cell is raised."""
    # With MPLBACKEND set, the kernel would not draw figures into the notebook.
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    client = NotebookClient(notebook, kernel_name="python3", record_timing=False, store_widget_state=False)
    client.execute(cwd=str(folder), env=env)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.metadata.pop("execution", None)
            cell.outputs = [output for output in cell.outputs if tidy(output)]
    return notebook


def tidy(output):
    """Take widgets, progress bars and this machine's paths out of an output, and tell whether anything is left."""
    if output.output_type == "stream":
        output.text = without_paths(WARNING.sub(r"\1", PROGRESS_BAR.sub("", output.text)))
        return bool(output.text.strip())
    if WIDGET in output.data or output.metadata.get("qakit") == "progress":
        return False  # a widget's static view is the next output
    for kind in output.data:
        if kind.startswith("text/"):
            output.data[kind] = without_paths(output.data[kind])
    return True


def without_paths(text):
    folders = {
        os.environ.get("QAKIT_DATA"): "$QAKIT_DATA",
        os.environ.get("QAKIT_CACHE"): "$QAKIT_CACHE",
        sys.prefix: "$VIRTUAL_ENV",
        HERE.parent: ".",
        tempfile.gettempdir(): "$TMPDIR",
        Path.home(): "~",
    }
    for folder, name in folders.items():
        if folder and Path(folder).is_absolute() and Path(folder).name:
            text = re.sub(rf"(?<![\w<./]){re.escape(str(Path(folder)))}(?![\w-])", name, text)
    return text


def main(names):
    chosen = []
    for name in names:
        found = [path for path in NOTEBOOKS if path.name.startswith(Path(name).name)]
        if not found:
            sys.exit(f"There is no notebook {name!r}. Choose from: {', '.join(path.stem for path in NOTEBOOKS)}.")
        chosen += found
    for path in chosen or NOTEBOOKS:
        print(path.name, flush=True)
        nbformat.write(execute(nbformat.read(path, 4), HERE), path)


if __name__ == "__main__":
    main(sys.argv[1:])
