import pytest

from clonespot.errors import UserError
from clonespot.url_policy import UrlAllowList


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://cdn.example/media/a.jpg?sig=1", True),
        ("HTTPS://CDN.example:443/x/../media/./a", True),
        ("https://cdn.example/%6dedia/a..b%2Fc", True),
        ("http://hooks.example:8080/any", True),
        ("http://cdn.example/media/a", False),
        ("https://cdn.example:444/media/a", False),
        ("https://cdn.example.other.example/media/a", False),
        ("https://cdn.example@other.example/media/a", False),
        ("https://user:password@cdn.example/media/a", False),
        ("https://cdn.example/media-private/a", False),
        ("https://cdn.example/media%2Fa", False),
        ("https://cdn.example/media/../secret", False),
        ("https://cdn.example/media/%2e%2E/secret", False),
        ("https://cdn.example/media/%252e%252e%252fsecret", False),
        ("https://cdn.example/media/..;/secret", False),
        ("https://cdn.example/media/..\\secret", False),
        ("https://cdn.example/media/a\r\nHost: x", False),
        ("https://cdn.example:x/media", False),
        ("file:///media/a", False),
        ("", False),
    ],
)
def test_urls_are_compared_after_normalization(url, allowed):
    allow_list = UrlAllowList("https://cdn.example/media/ , http://hooks.example:8080")
    assert (allow_list.get_rejection_reason(url) is None) == allowed
    assert UrlAllowList("").get_rejection_reason(url)


@pytest.mark.parametrize("prefix", ["cdn.example", "https://*.example", "https://a.example/?x"])
def test_invalid_prefix_is_rejected(prefix):
    with pytest.raises(UserError, match="CLONESPOT_ALLOWED_URLS"):
        UrlAllowList(prefix)


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("s3://library/photos/a.jpg", True),
        ("s3://library/photos/2024/a b+c%20#?写真.jpg", True),
        ("s3://shared/uploads-old/a", True),
        ("s3://library/photos-private/a.jpg", False),
        ("s3://library/%70hotos/a.jpg", False),
        ("s3://library-2/photos/a.jpg", False),
        ("s3://library/photos/../a.jpg", False),
        ("s3://library/photos/%2e%2e/a.jpg", False),
        ("s3://library/photos/a\n", False),
        ("s3://library/photos/", False),
        ("s3://key:secret@library/photos/a", False),
        ("s3://shared", False),
        ("s3://shared/uploads/job/0", False),
        ("S3://SHARED/uploads/job/0", False),
        ("s3://shared//uploads/job/0", False),
        ("s3://shared/./uploads/job/0", False),
        ("s3://shared/x/../uploads/job/0", False),
    ],
)
def test_s3_urls_need_a_prefix_and_cannot_name_the_media_storage(url, allowed):
    allow_list = UrlAllowList("s3://library/photos/,s3://shared", "s3://shared/uploads/")
    assert (allow_list.get_rejection_reason(url) is None) == allowed
    assert allow_list.get_http_rejection_reason(url)


def test_storage_that_is_a_whole_bucket_excludes_all_of_it():
    assert "own media" in UrlAllowList("s3://b", "s3://b").get_rejection_reason("s3://b/key")
