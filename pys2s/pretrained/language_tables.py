"""Language codes: those of ISO 639, and those of each family of multilingual models."""

# Every language that has a two-letter code, with its three-letter code and its English name.
_ISO_639 = """
aa aar Afar, ab abk Abkhazian, ae ave Avestan, af afr Afrikaans, ak aka Akan, am amh Amharic,
an arg Aragonese, ar ara Arabic, as asm Assamese, av ava Avaric, ay aym Aymara, az aze Azerbaijani,
ba bak Bashkir, be bel Belarusian, bg bul Bulgarian, bi bis Bislama, bm bam Bambara,
bn ben Bengali, bo bod Tibetan, br bre Breton, bs bos Bosnian, ca cat Catalan, ce che Chechen,
ch cha Chamorro, co cos Corsican, cr cre Cree, cs ces Czech, cu chu Church Slavic, cv chv Chuvash,
cy cym Welsh, da dan Danish, de deu German, dv div Dhivehi, dz dzo Dzongkha, ee ewe Ewe,
el ell Greek, en eng English, eo epo Esperanto, es spa Spanish, et est Estonian, eu eus Basque,
fa fas Persian, ff ful Fulah, fi fin Finnish, fj fij Fijian, fo fao Faroese, fr fra French,
fy fry Western Frisian, ga gle Irish, gd gla Scottish Gaelic, gl glg Galician, gn grn Guarani,
gu guj Gujarati, gv glv Manx, ha hau Hausa, he heb Hebrew, hi hin Hindi, ho hmo Hiri Motu,
hr hrv Croatian, ht hat Haitian, hu hun Hungarian, hy hye Armenian, hz her Herero,
ia ina Interlingua, id ind Indonesian, ie ile Interlingue, ig ibo Igbo, ii iii Sichuan Yi,
ik ipk Inupiaq, io ido Ido, is isl Icelandic, it ita Italian, iu iku Inuktitut, ja jpn Japanese,
jv jav Javanese, ka kat Georgian, kg kon Kongo, ki kik Kikuyu, kj kua Kuanyama, kk kaz Kazakh,
kl kal Kalaallisut, km khm Khmer, kn kan Kannada, ko kor Korean, kr kau Kanuri, ks kas Kashmiri,
ku kur Kurdish, kv kom Komi, kw cor Cornish, ky kir Kyrgyz, la lat Latin, lb ltz Luxembourgish,
lg lug Ganda, li lim Limburgan, ln lin Lingala, lo lao Lao, lt lit Lithuanian, lu lub Luba-Katanga,
lv lav Latvian, mg mlg Malagasy, mh mah Marshallese, mi mri Maori, mk mkd Macedonian,
ml mal Malayalam, mn mon Mongolian, mr mar Marathi, ms msa Malay, mt mlt Maltese, my mya Burmese,
na nau Nauru, nb nob Norwegian Bokmål, nd nde North Ndebele, ne nep Nepali, ng ndo Ndonga,
nl nld Dutch, nn nno Norwegian Nynorsk, no nor Norwegian, nr nbl South Ndebele, nv nav Navajo,
ny nya Nyanja, oc oci Occitan, oj oji Ojibwa, om orm Oromo, or ori Oriya, os oss Ossetian,
pa pan Punjabi, pi pli Pali, pl pol Polish, ps pus Pashto, pt por Portuguese, qu que Quechua,
rm roh Romansh, rn run Rundi, ro ron Romanian, ru rus Russian, rw kin Kinyarwanda, sa san Sanskrit,
sc srd Sardinian, sd snd Sindhi, se sme Northern Sami, sg sag Sango, sh hbs Serbo-Croatian,
si sin Sinhala, sk slk Slovak, sl slv Slovenian, sm smo Samoan, sn sna Shona, so som Somali,
sq sqi Albanian, sr srp Serbian, ss ssw Swati, st sot Southern Sotho, su sun Sundanese,
sv swe Swedish, sw swa Swahili, ta tam Tamil, te tel Telugu, tg tgk Tajik, th tha Thai,
ti tir Tigrinya, tk tuk Turkmen, tl tgl Tagalog, tn tsn Tswana, to ton Tonga, tr tur Turkish,
ts tso Tsonga, tt tat Tatar, tw twi Twi, ty tah Tahitian, ug uig Uyghur, uk ukr Ukrainian,
ur urd Urdu, uz uzb Uzbek, ve ven Venda, vi vie Vietnamese, vo vol Volapük, wa wln Walloon,
wo wol Wolof, xh xho Xhosa, yi yid Yiddish, yo yor Yoruba, za zha Zhuang, zh zho Chinese,
zu zul Zulu
"""
_ROWS = [row.split(maxsplit=2) for row in _ISO_639.strip().split(",")]
TWO_LETTER_CODES = {long: short for short, long, _ in _ROWS}
ENGLISH_NAMES = {short: name for short, _, name in _ROWS}

# Some models name the standard variety of a language, such as Standard Arabic, where others name
# the whole language.
STANDARD_VARIETIES = {
    "als": "sq", "arb": "ar", "ayr": "ay", "azj": "az", "cmn": "zh", "ekk": "et", "fuv": "ff",
    "gaz": "om", "khk": "mn", "kmr": "ku", "knc": "kr", "lvs": "lv", "nb": "no", "npi": "ne",
    "ory": "or", "pbt": "ps", "pes": "fa", "plt": "mg", "quy": "qu", "swh": "sw", "uzn": "uz",
    "ydd": "yi", "zsm": "ms",
}  # fmt: skip
# M2M100 has a code of its own for Northern Sotho.
NONSTANDARD_CODES = {"ns": "nso"}

# A family's language tokens follow its other tokens in these orders, which a folder need not store.
_M2M100 = """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no
ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo
zh zu
"""
_MBART_25 = """
ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN
"""
_ADDED_IN_MBART_50 = """
af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX
sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
"""
_NLLB = """
ace_Arab ace_Latn acm_Arab acq_Arab aeb_Arab afr_Latn ajp_Arab aka_Latn amh_Ethi apc_Arab arb_Arab
ars_Arab ary_Arab arz_Arab asm_Beng ast_Latn awa_Deva ayr_Latn azb_Arab azj_Latn bak_Cyrl bam_Latn
ban_Latn bel_Cyrl bem_Latn ben_Beng bho_Deva bjn_Arab bjn_Latn bod_Tibt bos_Latn bug_Latn bul_Cyrl
cat_Latn ceb_Latn ces_Latn cjk_Latn ckb_Arab crh_Latn cym_Latn dan_Latn deu_Latn dik_Latn dyu_Latn
dzo_Tibt ell_Grek eng_Latn epo_Latn est_Latn eus_Latn ewe_Latn fao_Latn pes_Arab fij_Latn fin_Latn
fon_Latn fra_Latn fur_Latn fuv_Latn gla_Latn gle_Latn glg_Latn grn_Latn guj_Gujr hat_Latn hau_Latn
heb_Hebr hin_Deva hne_Deva hrv_Latn hun_Latn hye_Armn ibo_Latn ilo_Latn ind_Latn isl_Latn ita_Latn
jav_Latn jpn_Jpan kab_Latn kac_Latn kam_Latn kan_Knda kas_Arab kas_Deva kat_Geor knc_Arab knc_Latn
kaz_Cyrl kbp_Latn kea_Latn khm_Khmr kik_Latn kin_Latn kir_Cyrl kmb_Latn kon_Latn kor_Hang kmr_Latn
lao_Laoo lvs_Latn lij_Latn lim_Latn lin_Latn lit_Latn lmo_Latn ltg_Latn ltz_Latn lua_Latn lug_Latn
luo_Latn lus_Latn mag_Deva mai_Deva mal_Mlym mar_Deva min_Latn mkd_Cyrl plt_Latn mlt_Latn mni_Beng
khk_Cyrl mos_Latn mri_Latn zsm_Latn mya_Mymr nld_Latn nno_Latn nob_Latn npi_Deva nso_Latn nus_Latn
nya_Latn oci_Latn gaz_Latn ory_Orya pag_Latn pan_Guru pap_Latn pol_Latn por_Latn prs_Arab pbt_Arab
quy_Latn ron_Latn run_Latn rus_Cyrl sag_Latn san_Deva sat_Beng scn_Latn shn_Mymr sin_Sinh slk_Latn
slv_Latn smo_Latn sna_Latn snd_Arab som_Latn sot_Latn spa_Latn als_Latn srd_Latn srp_Cyrl ssw_Latn
sun_Latn swe_Latn swh_Latn szl_Latn tam_Taml tat_Cyrl tel_Telu tgk_Cyrl tgl_Latn tha_Thai tir_Ethi
taq_Latn taq_Tfng tpi_Latn tsn_Latn tso_Latn tuk_Latn tum_Latn tur_Latn twi_Latn tzm_Tfng uig_Arab
ukr_Cyrl umb_Latn urd_Arab uzn_Latn vec_Latn vie_Latn war_Latn wol_Latn xho_Latn ydd_Hebr yor_Latn
yue_Hant zho_Hans zho_Hant zul_Latn
"""

# By the `language_codes` of tokenizer_config.json.
M2M100 = {"m2m100": _M2M100.split(), "wmt21": ["en", "ha", "is", "ja", "cs", "ru", "zh", "de"]}
MBART_25 = _MBART_25.split()
MBART_50 = MBART_25 + _ADDED_IN_MBART_50.split()
NLLB = _NLLB.split()
