#include <h3/h3api.h>
#include <inttypes.h>
#include <stdio.h>
int main(void) {
    LatLng p = {degsToRads(37.775938728915946), degsToRads(-122.41795063018799)};
    H3Index cell;
    if (latLngToCell(&p, 9, &cell)) return 1;
    printf("%" PRIx64 "\n", cell);
}
