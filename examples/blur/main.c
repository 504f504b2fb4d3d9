/* A program that uses the tuned kernel. The build names the device. */
#include <stdio.h>

#define FLEET_TASK_BLUR
#define FLEET_H 512
#define FLEET_W 512
#include "winners.h" /* Defines STRIP and SEPARATE, or stops the build. */

#include "blur.c"

static float in[FLEET_H + 2][FLEET_W + 2], out[FLEET_H][FLEET_W];

int main(void) {
    for (int y = 0; y < FLEET_H + 2; y++)
        for (int x = 0; x < FLEET_W + 2; x++) in[y][x] = x + y;
    blur(out[0], in[0], FLEET_H, FLEET_W);

    const fleet_blur_winner *winner = fleet_blur(FLEET_DEVICE_NAME, FLEET_H, FLEET_W);
    printf("Built with STRIP=%d SEPARATE=%d, tuned at %.3g ms on %s.\n", STRIP, SEPARATE,
           winner->time_ms, winner->device);
    printf("The blurred ramp at (100, 200) is %g.\n", out[100][200]);
    return out[100][200] != 302;
}
