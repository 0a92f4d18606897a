import re
import unicodedata

import pytest

from mmdet_diou.annotations import open_dataset, reading
from mmdet_diou.annotations.images import image_files
from mmdet_diou.errors import UserError
from tests.annotations.samples import CAT, DOG, objects_of, voc_xml, write, write_image, write_voc

CLEAN = voc_xml()
CLEAN_OBJECTS = [(0, "cat", 4, 5, 24, 29, False, 480), (0, "dog", 29, 9, 59, 39, False, 900)]
PART = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax>"
PART += "</bndbox></part>"
DECLARATION = '<?xml version="1.0" encoding="{}"?>\n'


def load_xml(root, content):
    write_voc(root, ["a"], test=["a"])
    write(root / "Annotations/a.xml", content)
    return open_dataset(root).load("test")


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "no difficult": CLEAN.replace("<difficult>0</difficult>", ""),
    "empty difficult": CLEAN.replace("<difficult>0</difficult>", "<difficult/>"),
    "unspecified difficult": CLEAN.replace("<difficult>0", "<difficult>Unspecified"),
    "false difficult": CLEAN.replace("<difficult>0", "<difficult>False"),
    "no size": re.sub("<size>.*</size>", "", CLEAN),
    "zero size": voc_xml(size=(0, 0)),
    "decimal size": voc_xml(size=(64.0, 48.0)),
    "part first": CLEAN.replace("<object>", f"<object>{PART}"),
    "part last": CLEAN.replace("</object>", f"{PART}{PART}</object>"),
    "stale filename": voc_xml(filename="C:\\old\\IMG_1.png"),
    "padded": re.sub(r">(\w+)<", r">\n  \1 <", CLEAN),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank line before the declaration": "\n" + DECLARATION.format("utf-8") + CLEAN,
    "utf-16": (DECLARATION.format("utf-16") + CLEAN).encode("utf-16"),
    "namespace": CLEAN.replace("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
    "capitals": re.sub(r"(</?)(\w)", lambda m: m[1] + m[2].upper(), CLEAN),
    "comment and cdata": CLEAN.replace(">cat<", "><!-- checked --><![CDATA[cat]]><"),
    "corners in any order": re.sub("(<xmin>.*</ymin>)(.*</ymax>)", r"\2\1", CLEAN),
    "box dragged backwards": voc_xml([("cat", 25, 30, 5, 6), DOG]),
    "empty object": CLEAN.replace("</annotation>", "<object/></annotation>"),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_xml_as_tools_write_it(tmp_path, form):
    annotations = load_xml(tmp_path, SAME_AS_CLEAN[form])
    assert objects_of(annotations) == CLEAN_OBJECTS
    assert [(i.path.name, i.width, i.height) for i in image_files(annotations)] == [
        ("a.jpg", 64, 48)
    ]


@pytest.mark.parametrize("written", ["5.75", "5,75", "5.75e0"])
def test_decimals_are_kept(tmp_path, written):
    annotations = load_xml(tmp_path, voc_xml([("cat", written, 6, 25, 30, 1)]))
    assert annotations.boxes.tolist() == [[4.75, 5, 24, 29]]
    assert annotations.ignored.tolist() == [True]


def test_names_beyond_ascii_are_one_class_however_composed(tmp_path):
    split_accent = unicodedata.normalize("NFD", "café")
    objects = {
        "猫 1": [("café", *CAT[1:]), ("猫", *DOG[1:])],
        split_accent: [(split_accent, *CAT[1:])],
    }
    annotations = open_dataset(write_voc(tmp_path, objects, test=["猫 1", "café"])).load("test")
    assert annotations.classes == ("café", "猫")
    assert annotations.labels.tolist() == [0, 1, 0]
    assert len(image_files(annotations)) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN[:-20], "malformed XML"),
        ("", "malformed XML"),
        (CLEAN.replace(">5<", ">NaN<"), "<xmin> is 'NaN'"),
        (CLEAN.replace(">5<", ">1,234<"), "<xmin> is '1,234'"),
        (CLEAN.replace("<ymax>30</ymax>", ""), "<ymax> is missing"),
        (CLEAN.replace("<name>cat</name>", ""), "no <name>"),
        (CLEAN.replace("bndbox", "polygon"), "no <bndbox>"),
        (re.sub("(<bndbox>.*</bndbox>)", r"\1\1", CLEAN), "several <bndbox>"),
        (CLEAN.replace("<difficult>0", "<difficult>maybe"), "<difficult> is 'maybe'"),
        (CLEAN.replace("annotation>", "annotations>"), "not a VOC annotation"),
        (voc_xml([("cat", 40, 30, 10, 10)] * 6), "not a width and a height"),
        ("<annotation>" + "<a>" * 300 + "</a>" * 300 + "</annotation>", "depth"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_xml_is_named_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"a\.xml: .*{re.escape(cause)}"):
        load_xml(tmp_path, content)


@pytest.mark.parametrize("value", ['"cat"', 'SYSTEM "{}"'])
def test_entities_are_neither_expanded_nor_fetched(tmp_path, value):
    outside = write(tmp_path / "outside", "private")
    doctype = f"<!DOCTYPE annotation [<!ENTITY e {value.format(outside.as_uri())}>]>"
    with pytest.raises(UserError, match="entities") as refusal:
        load_xml(tmp_path / "data", doctype + CLEAN.replace(">cat<", ">&e;<"))
    assert "private" not in str(refusal.value)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    write_voc(tmp_path, ["a"], test=["a"])
    with (tmp_path / "Annotations/a.xml").open("ab") as stream:
        stream.truncate(reading.MAX_XML_BYTES + 1)
    with pytest.raises(UserError, match=r"a\.xml: is larger than the limit of 64 MiB"):
        open_dataset(tmp_path).load("test")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa\r\nb 2\r\n",
        "\n a \n\nb 2",
        "a\r\nb 2\r\n".encode("utf-16"),
        "a  1\nb 2 -1\n",
        "a\t1\nb 2\t1\n",
        "a,1\nb 2,1\n,\n",
        "a\nb 2\na\n",
        "a.jpg\nB 2.JPG\n",
        "C:\\voc\\JPEGImages\\a.jpg\n./JPEGImages/b 2.jpg\n",
        '# checked\n"a"\n"b 2"\n',
        "JPEGImages/a.jpg Annotations/a.xml\nb 2\n",
    ],
)
def test_id_lists_as_people_save_them(tmp_path, text):
    write_voc(tmp_path, ["a", "b", "b 2"])
    write(tmp_path / "ImageSets/Main/test.txt", text)
    annotations = open_dataset(tmp_path).load("test")
    assert annotations.image_ids == ("a", "b 2")
    assert len(annotations.boxes) == 4


def test_a_listed_image_without_xml_has_no_object_but_an_unknown_id_is_an_error(tmp_path):
    write_voc(tmp_path, {"a": [CAT], "b": []}, val=["a", "b", "a 2"], test=["a", "typo"])
    write_image(tmp_path / "JPEGImages/a 2.jpg")
    dataset = open_dataset(tmp_path)
    annotations = dataset.load("val")
    assert (annotations.image_ids, len(annotations.boxes)) == (("a", "b", "a 2"), 1)
    assert [problem.fatal for problem in annotations.problems] == [False]
    with pytest.raises(UserError, match=r"test\.txt: line 2: 'typo' has no annotation file"):
        dataset.load("test")


@pytest.mark.parametrize(
    ("xml", "image"),
    [
        ("Annotations/a.xml", "JPEGImages/a.png"),
        ("Annotations/a.xml", "JPEGImages/a.jpeg"),
        ("Annotations/a.XML", "JPEGImages/A.JPG"),
        ("annotations/a.xml", "images/a.jpg"),
        ("Annotations/a.xml", "photos/a.jpg"),
        ("Annotations/a.jpg.xml", "JPEGImages/a.jpg"),
        ("Annotations/renamed.xml", "JPEGImages/a.jpg"),
        ("Annotations/day1/a.xml", "JPEGImages/day1/a.jpg"),
        ("images/a.xml", "images/a.jpg"),
        ("a.xml", "a.jpg"),
    ],
)
def test_images_are_found(tmp_path, xml, image):
    write(tmp_path / xml, CLEAN)
    write((tmp_path / xml).with_name("._a.xml"), b"\0\5\x16\7")
    write_image(tmp_path / image)
    write_image(tmp_path / "SegmentationClass/a.png")
    assert open_dataset(tmp_path).load("all").image_paths == (tmp_path / image,)


def test_a_stale_filename_never_borrows_another_annotations_image(tmp_path):
    write_voc(tmp_path, ["a", "b"], test=["a", "b"])
    write(tmp_path / "Annotations/b.xml", voc_xml(filename="a.jpg"))
    assert open_dataset(tmp_path).load("test").image_names == ("a.jpg", "b.jpg")
    (tmp_path / "JPEGImages/b.jpg").unlink()
    with pytest.raises(UserError, match=r"b\.xml: the image 'b' is missing"):
        image_files(open_dataset(tmp_path).load("test"))


def test_an_id_list_opens_as_one_split_with_images_from_elsewhere(tmp_path):
    root = write_voc(tmp_path / "voc", "ab", mine="b", test="a")
    moved = (root / "JPEGImages").rename(tmp_path / "elsewhere")
    dataset = open_dataset(root / "ImageSets/Main/mine.txt", images=moved)
    assert dataset.splits == ("mine",)
    assert dataset.load("mine").image_paths == (moved / "b.jpg",)
