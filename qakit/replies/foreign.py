"""Text in a reply that is no answer: a tool's result, an invented next example, an echo of the format."""

import re

# A trainer logs a whole episode as one text, with the calls and their results in it.
_TOOL_STEP = re.compile(
    r"""
      # <search>ghana</search>, and any block after it; or a block after code: </python><result>5</result>
      (?: <search> [^<]{0,2000}+ </search>
        | (?<=</) (?:tool_call|python|code|query|sql) > (?= \s*+ <(?:result|output|interpreter|execution|documents) ) )
      (?: \s*+ <(?P<after_call> (?!answer|think|search>) \w++ )> .*? (?: </(?P=after_call)> | \Z ) )?
    | (?: ^ | (?<=>) ) [ ]?
      <(?P<result> information | observation | (?:tool|function|search)_(?:response|output|results?) )>
      .*? (?: </(?P=result)> | \Z )
    | ^``` \s*+ ^```output \n .*? (?: ``` | \Z )
    | ^Action [^\n]*+ \n (?: Action[ ]Input: [^\n]*+ \n )? Observation [ \d]*+ :      # ReAct
      .*? (?= ^(?:Thought|Action|Final[ ]Answer|Answer) | \Z )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# The first field of an example. A model that was shown some may go on to invent the next.
NEXT_EXAMPLE = re.compile(
    r"""
    \n (?: Q | Question | Problem | Human | User | Passage | Context | Article | Story | Paragraph | Document | Text
         | Title | Input | 问题 | 题目 ) [:：]
    """,
    re.VERBOSE,
)
# A line that leads in to the task's own question: "Let me restate it.", "## Solution", "Given: x = 3".
LEAD_IN = re.compile(
    r"[:：#!]|\b(?:let|I|we|sure|ok|okay|certainly|here|question|problem|step|solution|example)\b", re.IGNORECASE
)
# What stands for the answer where a format is described: "$LETTER", "<your answer>", "<answer> and </answer>".
PLACEHOLDER = re.compile(
    r"""
      \$[A-Z_]{4,} (?![\w$]) | \(?X\)?["”']
    | [<\[{(] (?i: (?:your[ _]|final[ _]|the[ _])* (?:answer|letter|option|choice|number|value) (?:[ _]here)? ) [>\]})]
    | (?i: (?:your[ ]|final[ ])* answer (?:[ ]here)? | and | \.\.\. | … | ) \Z
    | tags\b
    """,
    re.VERBOSE,
)


def turns(text: str) -> list[str]:
    """Split a text at each tool call with its result, and leave those out."""
    if "<" not in text and "```output" not in text and "\nObservation" not in text:  # most replies
        return [text]
    return _TOOL_STEP.split(text)[:: _TOOL_STEP.groups + 1]
