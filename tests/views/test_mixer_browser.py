SETUP = """
import polars as pl
import qakit as qa

tasks = qa.load_tasks("pubmedqa", split="starter")
runs = qa.run_agent(tasks, lambda messages: r"\\boxed{yes}", progress=False)
shaped = qa.reward_breakdown(qa.grade(runs, progress=False))
scored = pl.concat([shaped, qa.reward_breakdown(shaped, "accuracy").with_columns(run=pl.lit("plain"))], how="diagonal")
"""


def test_typed_weights_are_exact_and_outlast_a_busy_kernel(jupyter):
    with jupyter.notebook(SETUP) as lab:
        mixer = lab.run("mixer = qa.mix_rewards(scored)\nmixer").locator(".qk-panel")
        lab.expect(mixer).to_contain_text("95% interval")
        with lab.busy():
            for name, typed in [("format", "0.125"), ("evidence", "0.004"), ("thinking", "2")]:
                mixer.get_by_label(f"Weight of {name}").clear()
                lab.page.keyboard.type(typed)
            mixer.get_by_role("slider", name="accuracy").press("ArrowLeft")
        weights = '{"accuracy": 0.49, "partial_match": 0.1, "format": 0.125, "thinking": 2.0, "evidence": 0.004}'
        lab.expect(mixer.locator("code")).to_contain_text(weights)
        lab.expect(mixer.get_by_role("status")).to_contain_text("Exploit:")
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
