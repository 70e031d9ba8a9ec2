package android.graphics;

import java.awt.image.BufferedImage;

/** Stands in for Android's class, with the methods that the kit calls. */
public final class Bitmap {
    public enum Config { ARGB_8888, HARDWARE }

    private final BufferedImage image;
    private final Config config;

    public Bitmap(BufferedImage image, Config config) {
        this.image = image;
        this.config = config;
    }

    public Config getConfig() { return config; }
    public int getWidth() { return image.getWidth(); }
    public int getHeight() { return image.getHeight(); }
    public Bitmap copy(Config other, boolean isMutable) { return new Bitmap(image, other); }

    public void getPixels(int[] pixels, int offset, int stride, int x, int y, int width, int height) {
        if (config == Config.HARDWARE) {
            throw new IllegalStateException("pixel access is not supported on hardware bitmaps");
        }
        image.getRGB(x, y, width, height, pixels, offset, stride);
    }
}
