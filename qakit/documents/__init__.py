"""Documents as text: HTML, Markdown and systematic reviews."""
