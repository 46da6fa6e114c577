import json

import pytest

from qakit.envs.medical_domains import DOMAINS, medical_domain

TAGS = ["Humans", "Female", "Male", "Child", "Adult", "Aged"]


@pytest.mark.parametrize(
    ("terms", "domain"),
    [
        (["Atrial Fibrillation", "Stroke Volume"], "Cardiology"),
        (["Lung Neoplasms", "Pneumonectomy"], "Oncology"),
        (["Liver Cirrhosis"], "Gastroenterology/Hepatology"),
        (["Tuberculosis, Pulmonary"], "Infectious Disease"),
        (["Arthritis, Rheumatoid", "Tumor Necrosis Factor-alpha"], "Musculoskeletal/Rheumatology"),
        (["Stroke"], "Neurology/Psychiatry"),
        (["Pre‐Eclampsia"], "Obstetrics/Gynecology"),
        (["Infant, Premature"], "Pediatrics/Neonatal"),
        (["ASTHMA"], "Respiratory"),
        (["Renal Dialysis", "Kidney Failure, Chronic", "Blood Pressure"], "Other"),
        ([], "Other"),
    ],
)
def test_the_subject_decides_whoever_was_studied(terms, domain):
    assert medical_domain(terms) == medical_domain([*TAGS, *reversed(terms)]) == domain
    assert domain in DOMAINS


def test_a_study_of_children_alone_is_pediatric_unless_its_subject_is_clear():
    assert medical_domain(["Child", "Infant", "Length of Stay"]) == "Pediatrics/Neonatal"
    assert medical_domain(["Child", "Infant", "Child, Preschool", "Asthma", "Spirometry"]) == "Respiratory"


def test_text_counts_only_when_the_terms_say_nothing():
    assert medical_domain(["Humans"], "Exercise after treatment for bowel cancer") == "Oncology"
    assert medical_domain(["Asthma"], "Exercise after treatment for bowel cancer") == "Respiratory"
    assert medical_domain([], "Massage for newborn babies") == "Pediatrics/Neonatal"
    assert medical_domain([], "Analysis of a laboratory's costs") == "Other"


def test_real_papers_fill_all_ten_domains(data):
    papers = json.loads((data / "pubmedqa" / "ori_pqal.json").read_text()).values()
    found = [medical_domain(paper["MESHES"], paper["QUESTION"]) for paper in papers]
    assert len(DOMAINS) == 10
    assert all(20 <= found.count(domain) <= 250 for domain in DOMAINS)
