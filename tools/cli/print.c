/* Prints arbitrary bytes safely, as text or as JSON. */
#include <stdarg.h>
#include <string.h>

#include "cli/cli.h"

#define LONE_BYTE 0xdc00u /* plus the byte: Python's "surrogateescape" for invalid UTF-8 */

/* Decodes one UTF-8 character, or one invalid byte. Returns the number of bytes used. */
static size_t decode(const char *text, size_t length, uint32_t *code)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const uint8_t first = (uint8_t)text[0];
	const size_t size = first < 0xc0 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
	uint32_t value = first & (0x7fu >> size);

	*code = first < 0x80 ? first : LONE_BYTE + first;
	if (size == 1 || size > length || first > 0xf4)
		return 1;
	for (size_t i = 1; i < size; i++) {
		if (((uint8_t)text[i] & 0xc0) != 0x80)
			return 1;
		value = value << 6 | ((uint8_t)text[i] & 0x3f);
	}
	if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 1;
	*code = value;
	return size;
}

/* Control characters, line separators, changes of writing direction, and invalid bytes. */
static bool is_unsafe(uint32_t code)
{
	return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069) || (code & ~0xffu) == LONE_BYTE;
}

void print_escaped(FILE *out, const char *text, size_t length)
{
	for (size_t at = 0, size; at < length; at += size) {
		uint32_t code;

		size = decode(text + at, length - at, &code);
		if (code == '\\' || code == '\n' || code == '\t')
			fputs(code == '\\' ? "\\\\" : code == '\n' ? "\\n" : "\\t", out);
		else if (!is_unsafe(code))
			fwrite(text + at, 1, size, out);
		else
			for (size_t i = 0; i < size; i++)
				fprintf(out, "\\x%02x", (uint8_t)text[at + i]);
	}
}

const char *size_text(char text[SIZE_TEXT], double bytes)
{
	const char *unit = " KMGTPE";

	for (; bytes >= 1024 && unit[1]; unit++)
		bytes /= 1024;
	if (*unit == ' ')
		snprintf(text, SIZE_TEXT, "%.0f B", bytes);
	else
		snprintf(text, SIZE_TEXT, "%.1f %ciB", bytes, *unit);
	return text;
}

static void begin(struct json *json, const char *key)
{
	if (json->comma)
		putchar(',');
	if (key)
		printf("\"%s\":", key);
	json->comma = true;
}

void json_open(struct json *json, const char *key, char bracket)
{
	begin(json, key);
	putchar(bracket);
	json->depth++;
	json->comma = false;
}

void json_close(struct json *json, char bracket)
{
	putchar(bracket);
	json->comma = --json->depth > 0;
	if (!json->depth)
		putchar('\n');
}

void json_bytes(struct json *json, const char *key, const char *text, size_t length)
{
	begin(json, key);
	putchar('"');
	for (size_t at = 0, size; at < length; at += size) {
		uint32_t code;

		size = decode(text + at, length - at, &code);
		if (code == '\\' || code == '"')
			printf("\\%c", (char)code);
		else if (is_unsafe(code))
			printf("\\u%04x", code);
		else
			fwrite(text + at, 1, size, stdout);
	}
	putchar('"');
}

void json_text(struct json *json, const char *key, const char *text)
{
	json_bytes(json, key, text, strlen(text));
}

void json_bool(struct json *json, const char *key, bool value)
{
	json_value(json, key, "%s", value ? "true" : "false");
}

void json_value(struct json *json, const char *key, const char *format, ...)
{
	va_list args;

	begin(json, key);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
}
