/* Prints the table of keys that ends configuration.md. Main thread. */
#include <haul.h>
#include <stdio.h>

int main(void)
{
	struct haul_config_key key;

	puts("| key | default | allowed | meaning |");
	puts("|---|---|---|---|");
	for (unsigned i = 0; !haul_config_describe(i, &key, sizeof(key)); i++)
		printf("| `%s` | %s | %s | %s |\n", key.name, key.initial, key.allowed, key.help);
	return fflush(stdout) != 0;
}
