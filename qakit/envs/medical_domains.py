"""Sort a medical paper or review into one of ten domains, by the words of its MeSH terms or its title."""

import functools
import re
from collections.abc import Sequence

from qakit.text import fold

_CHILDREN, _OTHER = "Pediatrics/Neonatal", "Other"

# Each entry is a pattern that matches from the start of a word; `_` is a space, `*` any letters, `$` the word's end.
# A term goes to the first domain that matches, so "Lung Neoplasms" is oncology. The order also breaks ties.
_VOCABULARY = {
    "Oncology": """
        neoplas cancer *carcino tumou?r oncol oncogen malignan metasta(s|tic) *sarcoma *lymphoma leuka?emi melanoma
        myeloma *blastoma *glioma *cytoma meningioma mesothelioma seminoma thymoma adenoma hodgkin myelodysplas
        antineoplas chemotherap *radiotherap radiosurg brachytherap mastectom mammogra sentinel_lymph
        lymph_node_excision prostate-specific precancer tamoxifen cisplatin paclitaxel doxorubicin fluorouracil
    """,
    "Obstetrics/Gynecology": """
        pregnan obstetric gyna?ecol ca?esarean (pre-?)?eclampsia (pre|ante|post|peri)-?(natal|partum) intrapartum
        labou?r$ childbirth parturition puerper midwi maternal maternity fo?etal fo?etus gestation placent *amnio
        stillbirth miscarriage abortion episiotom oxytocin tocoly uter(us|ine) intrauterine endometri myometri
        cervix ovar(y|ies|ian) ovulat oocyte fallopian *vagin vulv hyster(ect|osc|osalp) colposcop leiomyoma
        fibroid *menopaus *menstrua *menorrh contracepti (in|sub)fertil fertili[sz]ation insemination
        embryo_(transfer|implant) (assisted_reproduct|reproductive_techn) pelvic_(floor|organ|inflam)
        women's_health
    """,
    _CHILDREN: """
        pa?ediatric neonat (infant|birth),?_(premature|low_birth|very_low|extremely|small_for|newborn,_diseases)
        (premature|preterm)_(infant|bab) prematurity birth_?weight (infant|child)_(nutri|develop|behav|health|care|food)
        (infant|child)_(mortality|welfare|abuse|formula) sudden_infant breast_?feed milk,_human apgar meconium
        bronchopulmonary_dysplasia necroti[sz]ing_enterocol enterocolitis,_necro syndrome,_newborn juvenile puberty
        developmental_disab growth_disorder cerebral_palsy enuresis
    """,
    "Infectious Disease": """
        infect(?!ed) communicable hiv$ hiv- acquired_immunodef anti-?retroviral tubercul malaria antimalar sepsis
        septic bactera?emi bacteri(a|um|uria) anti-?(bacterial|biotic|microbial|viral|fungal|infective) viral virus
        *virus vaccin immuni[sz]ation influenza covid sars$ *cocc(us|al|i)$ *mycos[ie]s candid(a$|ias|emi) aspergill
        parasit *helmint schistosom leishman trypanosom filaria dengue cholera$ typhoid measles pertussis tetanus
        leprosy lyme herpes syphilis gonorrh chlamydia sexually_transmitted clostridi escherichia pseudomonas
        salmonell mycobact meningitis disease_outbreak pandemic *cillin vancomycin scabies
    """,
    "Cardiology": """
        heart cardi(?!a$) *cardia[cl] *cardio *carditis coronary aort atrial atrium ventricular angina arrhythm
        (tachy|brady)cardia (anti)?hypertensi hypotensi blood_pressure *atheroscl arterioscl arter(y|ies|ial) mitral
        pulmonary_valve tricuspid angioplast pacemaker defibrillat stroke_volume bundle-branch troponin natriuretic
        vascular endovascular aneurysm thrombo(s|embol) venous varicose claudication anticoagul warfarin
        (*va)?statins?$ hydroxymethylglutaryl (hyper|dys)(lipid|cholesterol) cholesterol syncope
    """,
    "Respiratory": """
        lungs?$ pulmon respirat *asthma bronch pneumon pneumothorax pleura copd$ emphysema cystic_fibrosis airway
        trache(a|o|itis) spirometr expiratory vital_capacity ventilat dyspno?ea apno?ea snoring cough sputum croup
        wheez sarcoidosis *sinusitis rhinitis pharyngitis tonsillitis sore_throat common_cold oxygen_inhal nebuli[sz]
        inhale[dr] smoking_cessation
    """,
    "Gastroenterology/Hepatology": """
        gastr(?!ocnem) stomach o?esophag *intestin bowel duoden jejun ile(um|al|us|ostom|itis) colon(ic)?$
        colonoscop colorectal colitis colectom colostom crohn rect(um|al)$ anal$ anus$ ha?emorrhoid
        append(ix|ic|ec) diverticul co?eliac_disease constipat diarrho?ea fa?ec(al|es) dyspep peptic helicobacter
        proton_pump digestive liver hepat cirrho ascites jaundice bile$ biliary chol(ecyst|angi|edoch|elith|estas)
        gall(bladder|stone) pancrea hernia peritonitis bariatric fundoplicat enteral deglutition dysphagia
    """,
    "Neurology/Psychiatry": """
        neur(o|al|itis) nerv(e|ous) brain cerebr cerebell *cranial *encephal hippocamp stroke subarachnoid carotid
        spinal_cord (hemi|para|quadri|tetra)plegi paresis aphasi ataxi dystoni tremor *epilep seizure anticonvuls
        migraine headache parkinson alzheimer dementia huntington multiple_sclerosis amyotrophic myasthen cogniti
        memory delirium coma$ insomnia concussion vertigo dizziness
        sleep psychiatr psycho(s[ie]s|tic|therap|tropic|path) antipsychotic mental schizo (anti)?depress bipolar mood
        anxiety panic phobi obsessive post-?traumatic_stress stress_disorder suicid self-(injur|harm) autis
        attention_deficit personality_disorder anorexia_nervosa bulimia eating_disorder substance addict alcoholi[sc]m?$
        (alcohol|opioid|cocaine)(-related|_depend|_use) behaviou?r_therap intellectual_disab
    """,
    "Musculoskeletal/Rheumatology": """
        musculoskel *rheumat *arthr(?!opod) osteo orthop(a?ed) bones?$ fracture joints?$ cartilage chondr ligament
        tendon tendin menisc synov spondyl spine spinal_(fusion|stenosis) *vertebra[el] lumbar scoliosis sciatica
        (back|neck)_pain whiplash hips?$ knees?$ ankle shoulder elbow wrist rotator_cuff fem(ur|oral_(neck|head))
        tibia humer(us|al) patell acetabul carpal sprain dislocation athletic_injur gout lupus scleroderma
        systemic_sclerosis sjogren vasculitis fibromyalg *myositis muscle,_skeletal muscle_(strength|weakness)
        muscular sarcopeni range_of_motion
    """,
    # Fields outside the nine, so that one stray term does not pull a paper on the eye or the kidney into them.
    _OTHER: """
        diabet insulin thyroid *thyroidism kidney renal nephr *dialysis urin urolog ureter urethr prostat eyes?$
        ophthalm retin(a|op) cornea cataract glaucoma macular dental tooth teeth periodont orthodont skin dermat
        psoriasis eczema hearing cochlea otitis
    """,
}
DOMAINS = tuple(sorted(_VOCABULARY))

# Indexers put these tags on most papers to say who was studied, not what.
_YOUNG = {"infant, newborn", "infant", "child, preschool", "child"}
_GROWN = {"young adult", "adult", "middle aged", "aged", "aged, 80 and over"}
_YOUNG_IN_TEXT = re.compile(r"\b(child|infan(t|cy)|newborn|bab(y|ies)|toddler)")
# Terms whose words mislead, or that name a method which every field uses.
_NEUTRAL = re.compile(
    r"tumou?r necrosis|cell line|tumor cells, cultured|neural networks|labou?r (union|market|force)|joint commission"
    r"|heart rate|maternal age|gestational age|substance p\b|vascular endothelial growth|non-?communicable|nerve block"
)


def medical_domain(terms: Sequence[str], text: str = "") -> str:
    """Return the domain that most MeSH terms point to, or else the one that most words of `text` do."""
    votes: dict[str, float] = dict.fromkeys(_VOCABULARY, 0)
    tags = set()
    for term in terms:
        name, domain = _read_term(term)
        tags.add(name)
        if domain:
            votes[domain] += 1
    young = bool(tags & _YOUNG) and not tags & _GROWN
    if text and not any(votes.values()):
        counts, names_the_young = _read_text(text)
        votes |= counts
        young = young or names_the_young
    # A cancer paper carries several terms for its organ too. Age alone outweighs one term of another field, not two.
    votes["Oncology"] *= 2
    votes[_CHILDREN] += 1.5 * young
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] else _OTHER


@functools.lru_cache(maxsize=4096)  # a table of answers asks each question once for each run and sample
def _read_text(text: str) -> tuple[dict[str, int], bool]:
    """Count each domain's words in a text, and tell whether it is about children."""
    words = _NEUTRAL.sub(" ", fold(text))
    names_the_young = bool(_YOUNG_IN_TEXT.search(words)) and "adult" not in words
    counts = {}
    for domain, pattern in _patterns().items():
        words, counts[domain] = pattern.subn(" ", words)
    return counts, names_the_young


@functools.lru_cache(maxsize=65_536)  # MeSH has about 30,000 headings
def _read_term(term: str | None) -> tuple[str, str | None]:
    name = fold(term or "")
    words = _NEUTRAL.sub(" ", name)
    return name, next((domain for domain, pattern in _patterns().items() if pattern.search(words)), None)


@functools.cache
def _patterns() -> dict[str, re.Pattern[str]]:
    to_regex = str.maketrans({"_": " ", "*": "[a-z]*", "$": r"\b"})
    return {
        domain: re.compile(rf"\b(?:{'|'.join(entries.translate(to_regex) for entries in words.split())})")
        for domain, words in _VOCABULARY.items()
    }
