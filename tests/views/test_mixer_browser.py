from jupyter_lab import PANEL

GONE = "kernel was restarted or shut down"
SETUP = """
import polars as pl
import qakit as qa

tasks = qa.load_tasks("pubmedqa", split="starter")
runs = qa.run_agent(tasks, lambda messages: r"\\boxed{yes}", progress=False)
shaped = qa.reward_breakdown(qa.grade(runs, progress=False))
scored = pl.concat([shaped, qa.reward_breakdown(shaped, "accuracy").with_columns(run=pl.lit("plain"))], how="diagonal")
"""


def test_weights_outlast_a_busy_kernel_and_the_line_gives_the_numbers_of_a_filtered_frame(jupyter):
    with jupyter.notebook(SETUP) as lab:
        mixer = lab.run("mixer = qa.mix_rewards(scored.filter(pl.int_range(pl.len()) >= 5))\nmixer").locator(
            ".qk-panel"
        )
        lab.expect(mixer).to_contain_text("95% interval")
        lab.expect(mixer).not_to_contain_text("Out of date")
        with lab.busy():
            for name, typed in [("format", "0.125"), ("evidence", "0.004"), ("thinking", "2")]:
                mixer.get_by_label(f"Weight of {name}").clear()
                lab.page.keyboard.type(typed)
            mixer.get_by_role("slider", name="accuracy").press("ArrowLeft")
            lab.expect(mixer.get_by_text("Out of date")).to_have_css("opacity", "1")
            lab.expect(mixer.locator(".mixer-results")).to_have_css("opacity", "0.4")
            lab.expect(mixer.get_by_role("button", name="Copy")).to_be_disabled()
            lab.screenshots(mixer, "mixer-stale")
        weights = '{"accuracy": 0.49, "partial_match": 0.1, "format": 0.125, "thinking": 2.0, "evidence": 0.004}'
        lab.expect(mixer.locator("code")).to_contain_text(weights)
        lab.expect(mixer.get_by_role("status")).to_contain_text("Exploit:")
        lab.expect(mixer).not_to_contain_text("Out of date")
        lab.expect(mixer.get_by_role("button", name="Copy")).to_be_enabled()
        lab.expect(mixer.get_by_label("Weight of format")).to_have_value("0.125")
        assert lab.python(f"print(mixer.weights == {weights})") == "True"
        reward = lab.python(f"print(format({mixer.locator('code').text_content()}['reward'].mean(), '.3f'))")
        lab.expect(mixer.locator(".qk-tile").first).to_contain_text(reward)
        lab.screenshots(mixer, "mixer")

        mixer.get_by_role("button", name="Reset").click()
        lab.expect(mixer.locator("code")).to_contain_text('"format": 0.15')
        lab.expect(mixer.get_by_label("Weight of format")).to_have_value("0.15")
        mixer.get_by_label("Rubric").select_option(index=1)
        lab.expect(mixer.get_by_role("slider")).to_have_count(2)
        lab.expect(mixer.get_by_role("status")).to_contain_text("Paid less:")


def test_a_click_in_any_widget_says_that_its_kernel_was_restarted(jupyter):
    with jupyter.notebook(SETUP) as lab:
        calls = {
            "Reset": "qa.mix_rewards(shaped.head(3))",
            "Right": "qa.explore(shaped)",
            "Grade": "qa.tune(runs, qa.Judge(lambda messages: ''), probes=0)",
        }
        panels = {button: lab.run(call).locator(".qk-panel") for button, call in calls.items()}
        lab.expect(panels["Grade"]).to_contain_text("Up to 30 calls")
        lab.expect(lab.page.get_by_text(GONE)).to_have_count(0)
        lab.page.evaluate(f"async () => {{ await {PANEL}.sessionContext.restartKernel() }}")
        lab.wait_for_kernel()
        for button, panel in panels.items():
            panel.locator("button", has_text=button).first.click()
            lab.expect(panel.get_by_text(GONE)).to_be_in_viewport()
        lab.screenshots(panels["Right"], "gone")
