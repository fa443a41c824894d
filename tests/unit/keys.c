/* Key files and proofs. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/openssl.h"
#include "control/auth.h"
#include "unit.h"

#define HEX "00112233445566778899aabbccddeeff"

static struct keys keys;

static int parse(const char *text)
{
	return keys_parse(&keys, text, strlen(text), "k");
}

static void require_both_keys(void)
{
	require(keys.count == 2 && keys_find(&keys, "old") && keys_find(&keys, "new"));
	for (size_t i = 0; i < 2; i++) {
		ck_assert_uint_eq(keys.all[i].length, 16);
		for (size_t byte = 0; byte < 16; byte++)
			require(keys.all[i].secret[byte] == 0x11 * byte);
	}
}

START_TEST(any_editor_will_do)
{
	static const char *const files[] = {
		"old " HEX "\nnew " HEX "\n",
		"\xef\xbb\xbfold " HEX "\r\nnew " HEX "\r\n\x1a",
		"# caf\xc3\xa9\r\r  old\t" HEX " # rotated\rnew\xc2\xa0" HEX,
		("old 00112233445566778899AABBCCDDEEFF \n\n\nnew   " HEX),
	};

	for (size_t i = 0; i < COUNT_OF(files); i++) {
		succeeds(parse(files[i]));
		require_both_keys();
	}
}
END_TEST

static size_t widen(uint8_t *to, const char *text, size_t width, bool big_endian, bool mark)
{
	size_t size = 0;

	for (uint32_t code = mark ? 0xfeff : (uint8_t)*text++; code; code = (uint8_t)*text++)
		for (size_t i = 0; i < width; i++)
			to[size++] = (uint8_t)(code >> 8 * (big_endian ? width - 1 - i : i));
	return size;
}

START_TEST(wide_encodings_will_do)
{
	static const char text[] = "old " HEX "\r\nnew " HEX;
	uint8_t bytes[4 * sizeof(text)];

	for (unsigned form = 0; form < 8; form++) {
		const size_t size = widen(bytes, text, form & 1 ? 4 : 2, form & 2, form & 4);

		succeeds(keys_parse(&keys, bytes, size, "k"));
		require_both_keys();
		fails(keys_parse(&keys, bytes, size - 1, "k"), -EINVAL, "within a character");
	}
}
END_TEST

START_TEST(errors_give_the_line_and_no_secret)
{
	static const char *const mistakes[][2] = {
		{ "# none\n", "no keys" },
		{ "\r\n\r\n" HEX, "line 3: a key is two words" },
		{ "a " HEX " b", "two words" },
		{ HEX " a", "1 hex digits" },
		{ "a " HEX "0", "33 hex digits" },
		{ "a " HEX "zz", "not a hex digit" },
		{ "a " HEX "\ra " HEX, "line 2: an earlier key" },
		{ HEX HEX " " HEX, "at most 63" },
		{ "a " HEX HEX HEX HEX HEX HEX HEX HEX "00", "258 hex digits" },
	};
	static char many[(KEYS_MAX + 1) * sizeof("65536 " HEX) + 1];
	char *end = many;

	for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
		fails(parse(mistakes[i][0]), -EINVAL, mistakes[i][1]);
		require(!strstr(error_text(), "0011") && !keys.count);
	}
	for (size_t i = 0; i < KEYS_MAX; i++)
		end += sprintf(end, "%zu " HEX "\n", i);
	succeeds(parse(many));
	require(keys_find(&keys, "54321") == &keys.all[54321]);
	require(sprintf(end, "a " HEX) > 0);
	fails(parse(many), -EINVAL, "line 65537");
}
END_TEST

START_TEST(files_are_read_up_to_a_limit)
{
	static const char text[] = "old " HEX "\nnew " HEX;
	const int fd = memfd_create("keys", MFD_CLOEXEC);
	char path[64];

	require(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
	text_format(path, sizeof(path), "/proc/self/fd/%d", fd);
	succeeds(keys_load(&keys, path, &(struct log){ 0 }));
	require_both_keys();
	succeeds(ftruncate(fd, KEY_FILE_MAX + 1));
	fails(keys_load(&keys, path, &(struct log){ 0 }), -EFBIG, "32 MiB");
	close(fd);
	fails(keys_load(&keys, path, &(struct log){ 0 }), -ENOENT, path);
	fails(keys_load(&keys, "/", &(struct log){ 0 }), -EISDIR, "cannot read");
}
END_TEST

START_TEST(a_proof_is_the_hmac_of_label_and_transcript)
{
	/* From Python: hmac.digest(bytes.fromhex(HEX), b"label\0transcript", "sha256") */
	static const uint8_t expected[PROOF_SIZE] = { 0x4b, 0x83, 0x8e, 0x5b, 0x68, 0xaa, 0xa8,
						      0xe2, 0x99, 0xe5, 0x5e, 0x00, 0x76, 0x67,
						      0x9c, 0xec, 0x24, 0x23, 0xa1, 0xe4, 0xc6,
						      0xfc, 0xbd, 0x59, 0x22, 0x1d, 0xe4, 0xc5,
						      0xb5, 0xc3, 0x26, 0x83 };
	uint8_t proof[PROOF_SIZE];

	succeeds(parse("a " HEX));
	succeeds(auth_prove(&keys.all[0], "label", "transcript", 10, proof));
	require(secrets_equal(proof, expected, PROOF_SIZE));
	proof[PROOF_SIZE - 1] ^= 1;
	require(!secrets_equal(proof, expected, PROOF_SIZE));
}
END_TEST

void keys_tests(TCase *tests)
{
	tcase_add_test(tests, any_editor_will_do);
	tcase_add_test(tests, wide_encodings_will_do);
	tcase_add_test(tests, errors_give_the_line_and_no_secret);
	tcase_add_test(tests, files_are_read_up_to_a_limit);
	tcase_add_test(tests, a_proof_is_the_hmac_of_label_and_transcript);
}
