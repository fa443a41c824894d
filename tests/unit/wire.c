/* Wire encoding: its bytes, its bounds and its room to grow. */
#include "base/wire.h"
#include "unit.h"

struct record {
	bool flag;
	uint16_t small;
	uint32_t medium;
	uint64_t large;
	char text[8];
};

static const uint8_t golden[] = { 1, 2, 1, 4, 3, 2, 1, 8, 7, 6, 5, 4, 3, 2, 1, 2, 0, 'h', 'i' };

static void describe(struct wire *wire, struct record *record)
{
	wire_bool(wire, &record->flag);
	wire_u16(wire, &record->small);
	wire_u32(wire, &record->medium);
	wire_u64(wire, &record->large);
	wire_text(wire, record->text, sizeof(record->text));
}

START_TEST(records_are_little_endian)
{
	struct record record = { true, 0x0102, 0x01020304, 0x0102030405060708, "hi" };
	struct record copy = { 0 };
	uint8_t bytes[sizeof(golden)];
	struct wire wire = wire_encoder(bytes, sizeof(bytes));

	describe(&wire, &record);
	require(!wire.bad && wire.at == wire.end);
	ck_assert_mem_eq(bytes, golden, sizeof(golden));
	wire = wire_decoder(golden, sizeof(golden));
	describe(&wire, &copy);
	require(!wire.bad && copy.flag && copy.small == record.small);
	require(copy.medium == record.medium && copy.large == record.large);
	ck_assert_str_eq(copy.text, "hi");
}
END_TEST

START_TEST(a_short_buffer_is_never_overrun)
{
	for (size_t size = 0; size < sizeof(golden); size++) {
		struct record record = { .text = "hi" };
		uint8_t bytes[sizeof(golden)];
		struct wire wire = wire_encoder(bytes, size);

		memset(bytes, 0xee, sizeof(bytes));
		describe(&wire, &record);
		require(wire.bad && bytes[size] == 0xee);
		wire = wire_decoder(golden, size);
		describe(&wire, &record);
		require(wire.bad && !record.text[0]);
	}
}
END_TEST

START_TEST(text_is_cut_and_cleaned)
{
	struct wire wire = wire_decoder("\x05\x00x\nyzw!", 8);
	char text[4];

	wire_text(&wire, text, sizeof(text));
	ck_assert_str_eq(text, "x?y");
	require(!wire.bad && *wire.at == '!');
}
END_TEST

START_TEST(unknown_fields_of_a_record_are_skipped)
{
	uint32_t values[] = { 1, 2, 3 };
	uint8_t bytes[32];
	struct wire outer = wire_encoder(bytes, sizeof(bytes));
	struct wire inner = wire_begin(&outer);

	wire_u32(&inner, &values[0]);
	wire_u32(&inner, &values[1]);
	wire_end(&outer, &inner);
	wire_u32(&outer, &values[2]);

	outer = wire_decoder(bytes, (size_t)(outer.at - bytes));
	inner = wire_begin(&outer);
	wire_u32(&inner, &values[2]);
	wire_end(&outer, &inner);
	wire_u32(&outer, &values[0]);
	require(!outer.bad && values[2] == 1 && values[0] == 3);

	outer = wire_decoder(bytes, 9);
	require(wire_begin(&outer).bad);
}
END_TEST

START_TEST(errors_keep_their_codes)
{
	require(wire_from_error(0) == 0 && wire_from_error(-ESTALE) == 2);
	require(wire_to_error(wire_from_error(-ERANGE)) == -ERANGE);
	require(wire_to_error(wire_from_error(-EDOM)) == -EIO && wire_to_error(255) == -EIO);
}
END_TEST

void wire_tests(TCase *tests)
{
	tcase_add_test(tests, records_are_little_endian);
	tcase_add_test(tests, a_short_buffer_is_never_overrun);
	tcase_add_test(tests, text_is_cut_and_cleaned);
	tcase_add_test(tests, unknown_fields_of_a_record_are_skipped);
	tcase_add_test(tests, errors_keep_their_codes);
}
